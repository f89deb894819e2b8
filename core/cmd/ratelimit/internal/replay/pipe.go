package replay

// pipe carries values, in order, to a function on another goroutine. Reading,
// deciding and adding up then run side by side (BenchmarkReplay).
type pipe[T any] struct {
	batch       []T
	full, empty chan []T
	done        chan struct{}
}

func newPipe[T any](consume func(*T)) *pipe[T] {
	const batches, batchSize = 4, 512
	c := &pipe[T]{full: make(chan []T, batches), empty: make(chan []T, batches), done: make(chan struct{})}
	for range batches {
		c.empty <- make([]T, 0, batchSize)
	}
	c.batch = <-c.empty
	go func() {
		defer close(c.done)
		for batch := range c.full {
			for i := range batch {
				consume(&batch[i])
			}
			c.empty <- batch[:0]
		}
	}()
	return c
}

// next returns a value to fill in before the next call. It may have been used before.
func (c *pipe[T]) next() *T {
	if len(c.batch) == cap(c.batch) {
		c.full <- c.batch
		c.batch = <-c.empty
	}
	c.batch = c.batch[:len(c.batch)+1]
	return &c.batch[len(c.batch)-1]
}

// close returns when all values have been consumed.
func (c *pipe[T]) close() {
	c.full <- c.batch
	close(c.full)
	<-c.done
}
