package testenv

import "flag"

// SeedProperties makes a package's rapid tests try the same inputs in every run.
// Call it from init, so that -rapid.seed and -rapid.checks can still ask for others.
func SeedProperties() {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "1000"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
}
