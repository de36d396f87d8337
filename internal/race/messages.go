package race

// Release comes before a frame leaves, or a rank ends.
func Release() { Clock{}.Release() }

// Acquire comes when a caller learns of a message or of a rank's end. It does not come when a link reads a frame,
// which may be long before the program asks for it.
func Acquire() { Clock{}.Acquire() }
