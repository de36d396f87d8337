package comm

// Subarray is a rectangular block of an array that is stored in a slice in row-major order, so that the last index varies
// fastest. Each field has one number for each dimension. Column 2 of a matrix of 4 rows and 6 columns is
//
//	Subarray{Shape: []int{4, 6}, Start: []int{0, 2}, Size: []int{4, 1}}
type Subarray struct {
	Shape []int // the lengths of the whole array. Their product is the length of the slice
	Start []int // the indices of the block's first element
	Size  []int // the lengths of the block. If one is 0, the block is empty
}
