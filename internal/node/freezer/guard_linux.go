package freezer

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/azdisk/azdisk-csi/internal/pause"
	"github.com/azdisk/azdisk-csi/internal/reason"
)

// Dir is the directory that the plugin and the guard share. Each learns that the other lives from a file lock,
// which the kernel drops only when the last of a process's calls, such as a freeze, has returned.
type Dir string

// DirIn returns the one beneath a node's state directory.
func DirIn(stateDir string) Dir { return Dir(filepath.Join(stateDir, "freeze")) }

const (
	intentVersion = 1
	intentSuffix  = ".json"
	guardLock     = "guard.lock"
	guardGap      = 100 * time.Millisecond
)

// An intent is a file that exists from before one filesystem's freeze until after its thaw. It is a stored format.
// It need not outlast the kernel, since the freeze does not.
type intent struct {
	Version int `json:"version"`
	// Deadline is by the kernel's monotonic clock, which all of a node's containers share.
	Deadline time.Duration `json:"deadlineNanos"`
	Mount
}

func uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // Every kernel has this clock.
	return time.Duration(now.Nano())
}

func lockedByAnother(file *os.File) bool {
	return errors.Is(unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB), unix.EWOULDBLOCK)
}

func (d Dir) checkGuard() error {
	if lock, err := os.Open(filepath.Join(string(d), guardLock)); err == nil {
		defer lock.Close()
		if lockedByAnother(lock) {
			return nil
		}
	}
	return reason.NoThawGuard.Errorf("its thaw guard is not running, so a crash could leave a volume frozen; check that container of the node's plugin")
}

// leave stores an intent, and keeps it locked until disarm removes it.
func (d Dir) leave(word intent) (disarm func(), _ error) {
	if err := d.checkGuard(); err != nil {
		return nil, err
	}
	draft := filepath.Join(string(d), rand.Text())
	file, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		disarm = func() { _, _, _ = os.Remove(draft), os.Remove(draft+intentSuffix), file.Close() } // The guard removes what is left.
		if err = errors.Join(unix.Flock(int(file.Fd()), unix.LOCK_EX), json.NewEncoder(file).Encode(word)); err == nil {
			err = os.Rename(draft, draft+intentSuffix)
		}
		if err == nil {
			return disarm, nil
		}
		disarm()
	}
	return nil, reason.NoThawGuard.Errorf("its thaw guard cannot be told of the freeze: %w", err)
}

// Guard thaws what a plugin has left frozen, until ctx ends. Then it thaws all, since nobody else may be left to.
func (d Dir) Guard(ctx context.Context, log *slog.Logger) error {
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return err
	}
	lock, err := os.OpenFile(filepath.Join(string(d), guardLock), os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer lock.Close()
	// The plugin's look at the lock takes it for a moment, and an earlier guard may still be ending.
	for err = unix.EWOULDBLOCK; errors.Is(err, unix.EWOULDBLOCK) && ctx.Err() == nil; _ = pause.For(ctx, guardGap/10) {
		err = unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	}
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("lock %s: %w", lock.Name(), err)
	}
	log.Info("guarding against a freeze that is not ended", "dir", d)
	var watches sync.WaitGroup
	var watched sync.Map
	for last := false; !last; last = pause.For(ctx, guardGap) != nil {
		for _, path := range d.intents() {
			if _, known := watched.LoadOrStore(path, true); !known {
				watches.Go(func() { watch(ctx, path, log); watched.Delete(path) })
			}
		}
	}
	_ = lock.Close() // No further freeze begins.
	for _, path := range d.intents() {
		watches.Go(func() { watch(ctx, path, log) })
	}
	watches.Wait()
	return nil
}

// Recover thaws what an earlier process of the plugin has left frozen, in case the guard died with it.
func (d Dir) Recover(ctx context.Context, log *slog.Logger) {
	var watches sync.WaitGroup
	for _, path := range d.intents() {
		watches.Go(func() { watch(ctx, path, log) })
	}
	watches.Wait()
}

func (d Dir) intents() (paths []string) {
	entries, _ := os.ReadDir(string(d)) // With no directory, nothing was ever frozen.
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), intentSuffix) {
			paths = append(paths, filepath.Join(string(d), entry.Name()))
		}
	}
	return paths
}

// watch returns when the intent is gone, or ctx has ended. Past the deadline it thaws again and again, since a freeze may still be flushing.
func watch(ctx context.Context, path string, log *slog.Logger) {
	file, err := os.Open(path)
	if err != nil {
		return
	}
	defer file.Close()
	var word intent
	_ = json.NewDecoder(file).Decode(&word) // Only a loss of power damages one, and that ends the freeze too.
	for {
		orphaned := !lockedByAnother(file)
		if _, err := os.Stat(path); errors.Is(err, os.ErrNotExist) {
			return
		}
		left, ending := word.Deadline-uptime(), ctx.Err() != nil
		if orphaned || ending || left <= 0 {
			word.thaw(log)
			left = guardGap
		}
		if orphaned {
			_ = os.Remove(path) // If it stays, it is tried again.
		}
		if orphaned || ending {
			return
		}
		_ = pause.For(ctx, min(left, guardGap))
	}
}

func (i intent) thaw(log *slog.Logger) {
	fs, err := i.open()
	if err != nil {
		return
	}
	defer fs.close()
	if fs.thaw() == nil {
		log.Warn("thawed a filesystem that the plugin had left frozen", "volume", i.Volume, "reason", reason.FilesystemThawed)
	}
}
