package main

import "github.com/onecopy-hpc/onecopy/internal/size"

// haloOperations exchange the halo of a block, whose size is the row's.
var haloOperations = like(operation{family: halo, element: float, traffic: facesBetweenNodes},
	"Halo2D", "Halo3D", "PeriodicHalo2D", "PeriodicHalo3D")

// minHaloBytes holds a cube of 6 cells along each edge, which is the smallest with a halo of width 2.
const minHaloBytes = 2 * size.KiB

var haloGoal = &goal{"Halo exchange, against subarray datatypes", 0.8, 0.8}
