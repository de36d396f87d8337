//go:build !race

package shmlink

func noteHandover() {}
