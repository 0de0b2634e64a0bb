// Package tuning sets a disk's block-queue parameters from its perfProfile.
package tuning

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/azdisk/azdisk-csi/internal/fault"
)

// Mode is the value of perfProfile.
type Mode string

// The modes. The zero value means None.
const (
	None     Mode = "none"
	Basic    Mode = "basic"
	Advanced Mode = "advanced"
)

// Profile is how one volume wants its device tuned.
type Profile struct {
	Mode Mode
	// Settings, for Advanced, maps files below the device's sysfs directory to their values.
	Settings map[string]string
	// SKU and Provisioned, for Basic, describe the disk. Zero limits mean those of its tier.
	SKU         string
	Provisioned Limits
}

// tunable admits the files that tune one device. The rest of its directory
// holds links to other devices, and switches that delete it or take it offline.
var tunable = regexp.MustCompile(`^((queue|queue/iosched|bdi)/[a-z0-9_]+|device/(queue_depth|queue_ramp_up_period|timeout|eh_timeout))$`)

// Validate refuses a profile that cannot be applied.
func (p Profile) Validate() error {
	switch p.Mode {
	case "", None, Basic:
		return nil
	case Advanced:
	default:
		return fault.Invalid.Errorf("perfProfile is %q; use none, basic or advanced", p.Mode)
	}
	if len(p.Settings) == 0 {
		return fault.Invalid.Errorf("perfProfile advanced needs at least one device-setting/ parameter")
	}
	for _, file := range slices.Sorted(maps.Keys(p.Settings)) {
		if !tunable.MatchString(file) {
			return fault.Invalid.Errorf("%q is not a tuning setting; use a file in queue/, queue/iosched/ or bdi/, or device/queue_depth, device/queue_ramp_up_period, device/timeout or device/eh_timeout", "device-setting/"+file)
		}
		if strings.TrimSpace(p.Settings[file]) == "" {
			return fault.Invalid.Errorf("device-setting/%s has no value", file)
		}
	}
	return nil
}

var (
	// takesWords holds the files whose value is no number.
	takesWords = map[string]*regexp.Regexp{
		scheduler:           regexp.MustCompile(`^[a-z][a-z-]*$`),
		"queue/write_cache": regexp.MustCompile(`^(write back|write through|none)$`),
	}
	number = regexp.MustCompile(`^-?[0-9]+$`)
)

// ValidateValues refuses a value that no kernel takes. It is for new volumes: on the node, the kernel has the last word.
func (p Profile) ValidateValues() error {
	if p.Mode != Advanced {
		return nil
	}
	for _, file := range slices.Sorted(maps.Keys(p.Settings)) {
		switch value, words := strings.TrimSpace(p.Settings[file]), takesWords[file]; {
		case words == nil && !number.MatchString(value):
			return fault.Invalid.Errorf("device-setting/%s is %.80q; it must be a whole number, with no unit", file, value)
		case words != nil && !words.MatchString(value):
			return fault.Invalid.Errorf("device-setting/%s is %.80q, which the kernel does not take", file, value)
		}
	}
	return nil
}

// Apply writes the profile into a device's sysfs directory. It tries every
// setting, and reports all that failed. vm may be zero if the size is unknown.
func (p Profile) Apply(sysDir string, diskBytes int64, vm Limits) error {
	var settings map[string]string
	switch p.Mode {
	case Basic:
		settings = p.basicSettings(diskBytes, vm)
	case Advanced:
		settings = p.Settings
	}
	var failures []error
	for _, file := range inWritingOrder(settings) {
		err := write(filepath.Join(sysDir, file), settings[file])
		// NVMe devices have no queue depth of their own.
		optional := p.Mode == Basic && file == queueDepth && errors.Is(err, fs.ErrNotExist)
		if err != nil && !optional {
			failures = append(failures, fmt.Errorf("set %s to %q: %w", file, settings[file], err))
		}
	}
	return errors.Join(failures...)
}

// inWritingOrder puts the scheduler first: changing it resets nr_requests and replaces iosched/.
func inWritingOrder(settings map[string]string) []string {
	files := slices.Sorted(maps.Keys(settings))
	if i := slices.Index(files, scheduler); i > 0 {
		files = slices.Insert(slices.Delete(files, i, i+1), 0, scheduler)
	}
	return files
}

func write(path, value string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(value)
	return errors.Join(err, file.Close())
}
