// Four goroutines, of five million branches each.
package main

import "sync"

func main() {
	var group sync.WaitGroup
	for range [4]int{} {
		group.Add(1)
		go func() {
			for round := 0; round < 5_000_000; round++ {
			}
			group.Done()
		}()
	}
	group.Wait()
}
