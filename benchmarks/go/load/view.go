package main

import "fmt"

const viewSpan = 100_000_000 // A view's revisions for each of the cluster's.

// watchView opens watches on which a write arrives with the last of the outputs that it changed.
// So a write with too few counts as lost, and one with too many as repeated.
func (s Server) watchView(outputs int) Opener {
	return func(uint64, Selector) (Stream, error) {
		stream, objects, err := s.pastSnapshot()
		if err != nil {
			return nil, err
		}
		if objects != outputs {
			return nil, fmt.Errorf("%s has %d outputs, not %d", s.Resource, objects, outputs)
		}
		next, seen := changes(stream), map[uint64]int{}
		var changed []uint64
		return func(revisions []uint64) ([]uint64, error) {
			changed, err = next(changed[:0])
			for _, revision := range changed {
				cause := revision / viewSpan
				if seen[cause]++; seen[cause] >= outputs {
					revisions = append(revisions, cause)
				}
			}
			return revisions, err
		}, nil
	}
}
