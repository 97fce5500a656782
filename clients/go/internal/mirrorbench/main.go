// Command mirrorbench runs a Mirror until it reaches a revision, and prints what that took.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"log"
	"os"
	"syscall"
	"time"

	muxd "muxd.example/go"
)

func main() {
	server := flag.String("server", "", "muxd's gRPC address")
	resource := flag.String("resource", "", "the resource to mirror")
	until := flag.Uint64("until", 0, "the revision to reach")
	cursor := flag.String("cursor", "", "start here with no objects, in place of a snapshot")
	flag.Parse()

	client, err := muxd.NewClient(muxd.Config{Servers: []string{*server}})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	events := 0
	count := func(_ *muxd.Snapshot, changes []muxd.Change) { events += len(changes) }
	options := muxd.MirrorOptions{Handlers: []muxd.Handler{count}}
	if *cursor != "" {
		options.From = &muxd.Listing{Cursor: *cursor}
	}

	ctx := context.Background()
	started, cpuBefore := time.Now(), cpuTime()
	mirror := client.Mirror(ctx, muxd.Select("", *resource), options)
	if err := mirror.WaitFor(ctx, *until); err != nil {
		log.Fatal(err)
	}
	elapsed, cpu := time.Since(started), cpuTime()-cpuBefore
	mirror.Close()

	result := map[string]any{"events": events, "seconds": elapsed.Seconds(), "cpu_seconds": cpu.Seconds()}
	if err := json.NewEncoder(os.Stdout).Encode(result); err != nil {
		log.Fatal(err)
	}
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		log.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
