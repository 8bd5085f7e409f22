// Command peers-river runs the River job queue for the benchmark, on DATABASE_URL. It has the
// arguments and the protocol of the Rust program in the parent directory.
package main

import (
	"bufio"
	"context"
	"errors"
	"log"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
)

type order struct {
	ID     int64  `json:"id"`
	UserID int64  `json:"user_id"`
	Amount int64  `json:"amount"`
	Status string `json:"status"`
	Note   string `json:"note"`
}

func (order) Kind() string { return "order" }

func main() {
	if err := runCommand(context.Background(), strings.Join(os.Args[1:], " ")); err != nil {
		log.Fatal(err)
	}
}

func runCommand(ctx context.Context, command string) error {
	config, err := pgxpool.ParseConfig(os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	config.MinConns, config.MaxConns = 4, 20
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return err
	}
	defer pool.Close()

	handled := newCounters()
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(_ context.Context, job *river.Job[order]) error {
		handled.recordKey(job.Args.ID)
		return nil
	}))
	// Standard output carries the protocol.
	logger := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	// The settings of River's own throughput benchmark, `river bench`.
	client, err := river.NewClient(riverpgxv5.New(pool), &river.Config{
		FetchCooldown:     2 * time.Millisecond,
		FetchPollInterval: 20 * time.Millisecond,
		Logger:            logger,
		Queues:            map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 2000}},
		Workers:           workers,
	})
	if err != nil {
		return err
	}
	switch command {
	case "enqueue River":
		return enqueueOrders(ctx, pool, client, logger)
	case "work River":
		return serveProtocol(ctx, client, handled)
	}
	return errors.New("usage: peers-river enqueue|work River")
}

// enqueueOrders installs River's schema, and adds a job for each staged row that is pending.
func enqueueOrders(ctx context.Context, pool *pgxpool.Pool, client *river.Client[pgx.Tx], logger *slog.Logger) error {
	migrator, err := rivermigrate.New(riverpgxv5.New(pool), &rivermigrate.Config{Logger: logger})
	if err != nil {
		return err
	}
	if _, err := migrator.Migrate(ctx, rivermigrate.DirectionUp, nil); err != nil {
		return err
	}
	rows, err := pool.Query(ctx, "SELECT * FROM staged WHERE status = 'paid' ORDER BY id")
	if err != nil {
		return err
	}
	jobs, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (river.InsertManyParams, error) {
		args, err := pgx.RowToStructByName[order](row)
		return river.InsertManyParams{Args: args}, err
	})
	if err != nil {
		return err
	}
	_, err = client.InsertManyFast(ctx, jobs)
	return err
}

// serveProtocol starts the client at the line `go`, and stops it at the end of input. It prints
// the counters when it is ready, for every other line, and after the stop.
func serveProtocol(ctx context.Context, client *river.Client[pgx.Tx], handled *counters) error {
	err := handled.printJSON()
	for input := bufio.NewScanner(os.Stdin); err == nil && input.Scan(); {
		if input.Text() == "go" {
			err = client.Start(ctx)
		} else {
			err = handled.printJSON()
		}
	}
	return errors.Join(err, client.Stop(ctx), handled.printJSON())
}
