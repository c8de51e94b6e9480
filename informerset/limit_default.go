package informerset

const (
	// largestDefaultLimit is the default of Options.MaxBytesPerKey where memory is plentiful.
	largestDefaultLimit = 1 << 30

	// copiesAtPeak is how many times over a key's objects can take memory. A relist may hold a
	// second copy, and the garbage collector needs room.
	copiesAtPeak = 3
)

// defaultMaxBytes returns a limit at which one key cannot use up the container's memory by
// itself. containerLimit fails where the process has no such limit, or is in no container.
func defaultMaxBytes(containerLimit func() (uint64, error)) int64 {
	container, err := containerLimit()
	if err != nil {
		return largestDefaultLimit
	}
	const mebibyte = 1 << 20
	// Whole mebibytes read well in an error.
	share := max(container/copiesAtPeak/mebibyte, 1) * mebibyte
	return int64(min(share, largestDefaultLimit)) //nolint:gosec // It is at most 1 GiB.
}
