package slurm

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// gpuVariables are the variables in which Slurm lists a task's GPUs, for CUDA, ROCm, oneAPI and OpenCL.
var gpuVariables = []string{"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK", "GPU_DEVICE_ORDINAL"}

// BindGPUs divides this process's GPUs among a node's ranks as srun would among tasks, and returns the environment
// settings for each rank. It leaves alone any variable that appears in userSettings.
func BindGPUs(ranks int, userSettings []string) ([][]string, error) {
	settings := make([][]string, ranks)
	if os.Getenv("SLURM_JOB_ID") == "" {
		return settings, nil
	}
	binding := gpuBinding(hetGroup(os.Getenv(hetGroupVariable)))
	for _, name := range gpuVariables {
		isUsers := slices.ContainsFunc(userSettings, func(setting string) bool { return strings.HasPrefix(setting, name+"=") })
		if isUsers || os.Getenv(name) == "" {
			continue
		}
		devices := strings.Split(os.Getenv(name), ",")
		for rank := range settings {
			own, err := devicesOf(rank, binding, devices)
			if err != nil {
				return nil, fmt.Errorf("the job's GPU binding is %q: %s", binding, err.Error())
			}
			settings[rank] = append(settings[rank], name+"="+strings.Join(own, ","))
		}
	}
	return settings, nil
}

var (
	gpusInTRESBind    = regexp.MustCompile(`(?:^|\+)(?:gres[/:])?gpu:([^+]+)`)
	gpusInTRESPerTask = regexp.MustCompile(`gres[/:]gpu(?::[^,]*)?[=:](\d+)(?:,|$)`)
	gpusPerTask       = regexp.MustCompile(`(?:^|[:,])(\d+)$`)
)

// gpuBinding returns the binding that a component states or implies, in the form of --gpu-bind.
func gpuBinding(group hetGroup) string {
	submatch := func(pattern *regexp.Regexp, name string) string {
		match := pattern.FindStringSubmatch(group.getenv(name))
		if match == nil {
			return ""
		}
		return match[1]
	}
	for _, source := range []struct{ kind, value string }{
		{"", group.getenv("SLURM_GPU_BIND")},
		{"", submatch(gpusInTRESBind, "SLURM_TRES_BIND")},
		{"per_task:", submatch(gpusPerTask, "SLURM_GPUS_PER_TASK")},
		{"per_task:", submatch(gpusInTRESPerTask, "SLURM_TRES_PER_TASK")},
		{"single:", group.getenv("SLURM_NTASKS_PER_GPU")},
	} {
		if source.value != "" {
			return source.kind + strings.TrimPrefix(source.value, "verbose,")
		}
	}
	return "none"
}

// devicesOf returns the devices of one local rank. If there are more ranks than devices, the devices are reused
// round-robin.
func devicesOf(rank int, binding string, devices []string) ([]string, error) {
	kind, argument, _ := strings.Cut(binding, ":")
	switch kind {
	case "none", "verbose", "closest": // every GPU is closest to one of the CPUs that the step has
		return devices, nil
	case "per_task", "single":
		count, err := strconv.Atoi(argument)
		if err != nil || count < 0 || count == 0 && kind == "single" {
			return nil, fmt.Errorf("%q is not a count", argument)
		}
		if kind == "single" {
			return []string{devices[rank/count%len(devices)]}, nil
		}
		own := make([]string, min(count, len(devices)))
		for i := range own {
			own[i] = devices[(rank*len(own)+i)%len(devices)]
		}
		return own, nil
	case "map_gpu", "map", "mask_gpu", "mask":
		ids, err := listedIDs(rank, argument, strings.HasPrefix(kind, "mask"))
		if err != nil {
			return nil, err
		}
		return devicesWith(ids, devices)
	}
	return nil, fmt.Errorf("launch does not know %q; set SLURM_GPU_BIND to none, per_task, single, map_gpu or mask_gpu", kind)
}

// listedIDs returns a rank's GPU ids from a list such as "0*2,1" or "0x3,0xc". If there are more ranks than items, the
// list repeats.
func listedIDs(rank int, list string, ofMasks bool) ([]int, error) {
	var items [][]int
	for item := range strings.SplitSeq(list, ",") {
		value, repeat, isRepeated := strings.Cut(item, "*")
		if !isRepeated {
			repeat = "1"
		}
		digits, isHex := strings.CutPrefix(strings.ToLower(value), "0x")
		base := 10
		if isHex || ofMasks {
			base = 16
		}
		number, numberErr := strconv.ParseUint(digits, base, 63)
		times, timesErr := strconv.ParseUint(repeat, 10, 16)
		if numberErr != nil || timesErr != nil || times == 0 {
			return nil, fmt.Errorf("%q is not a number, or a number*count", item)
		}
		ids := []int{int(number)}
		if ofMasks {
			ids = setBits(number)
		}
		items = append(items, slices.Repeat([][]int{ids}, int(times))...)
	}
	return items[rank%len(items)], nil
}

func setBits(mask uint64) (bits []int) {
	for bit := 0; mask>>bit != 0; bit++ {
		if mask>>bit&1 != 0 {
			bits = append(bits, bit)
		}
	}
	return bits
}

// devicesWith finds devices by their ids. A device that is listed under another name, such as a UUID, is found by its
// position.
func devicesWith(ids []int, devices []string) (found []string, err error) {
	for _, id := range ids {
		switch {
		case slices.Contains(devices, strconv.Itoa(id)):
			found = append(found, strconv.Itoa(id))
		case id < len(devices):
			found = append(found, devices[id])
		default:
			return nil, fmt.Errorf("there is no GPU %d among this node's (%s)", id, strings.Join(devices, ","))
		}
	}
	return found, nil
}
