package config

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"sync/atomic"

	"github.com/azdisk/azdisk-csi/internal/fault"
)

// DefaultFile is read unless AZURE_CREDENTIAL_FILE names another file.
const DefaultFile = "/etc/kubernetes/azure.json"

// ErrNotFound means that neither the Secret nor the file holds a configuration.
var ErrNotFound = errors.New("no cloud configuration was found")

// Source finds the configuration: in the Secret, or else in the file.
// It can be loaded again to pick up rotated credentials. It then keeps to the place
// that it first used, since the other may name another identity and subscription.
type Source struct {
	// Secret reads the configuration from Kubernetes. It may be nil.
	Secret func(ctx context.Context) (data []byte, found bool, err error)
	// SecretName is the Secret's namespace/name, for messages.
	SecretName string
	// Getenv reads the environment. Nil means os.Getenv.
	Getenv func(key string) string

	secretUsed, fileUsed atomic.Bool
}

// Load reads the first source that exists, whole. Nothing is merged.
func (s *Source) Load(ctx context.Context) (*Config, error) {
	secret := strings.TrimSpace("Secret " + s.SecretName)
	var unreadable error
	if s.Secret != nil && !s.fileUsed.Load() {
		data, found, err := s.Secret(ctx)
		if err != nil {
			unreadable = fmt.Errorf("cannot read %s: %w", secret, err)
		} else if found {
			if config, err := s.parse(secret, data); !errors.Is(err, errEmpty) {
				s.secretUsed.Store(true)
				return config, err
			}
		}
		if s.secretUsed.Load() {
			return nil, cmp.Or(unreadable, fmt.Errorf("%s is now missing or empty; restore it, or restart to use the file", secret))
		}
		// The file may name another identity, so only a lasting answer leads to it.
		if err != nil && !fault.Is(err, fault.Denied) {
			return nil, unreadable
		}
	}

	path := cmp.Or(s.env("AZURE_CREDENTIAL_FILE"), DefaultFile)
	config, err := s.loadFile(path)
	if err == nil {
		s.fileUsed.Store(true)
	}
	absent := errors.Is(err, errEmpty) || errors.Is(err, errNoFile)
	switch {
	case absent && unreadable != nil:
		return nil, fmt.Errorf("%w; and %w", unreadable, err)
	case absent && s.Secret != nil && !s.fileUsed.Load():
		return nil, fmt.Errorf("%w: %s is missing or empty; and %w", ErrNotFound, secret, err)
	case absent:
		return nil, fmt.Errorf("%w: %w; set AZURE_CREDENTIAL_FILE to the path of azure.json", ErrNotFound, err)
	case err == nil && unreadable != nil:
		config.Warnings = append(config.Warnings, fmt.Sprintf("using %s: %v", path, unreadable))
	}
	return config, err
}

func (s *Source) env(key string) string {
	if s.Getenv == nil {
		return trim(os.Getenv(key))
	}
	return trim(s.Getenv(key))
}

func (s *Source) loadFile(path string) (*Config, error) {
	data, err := readFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = errNoFile
	}
	if err != nil {
		return nil, fmt.Errorf("cloud configuration %s: %w", path, err)
	}
	return s.parse(path, data)
}

var errNoFile = errors.New("there is no such file")

// readFile stops just past the size limit, so that the parser can refuse the file.
func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, maxBytes+1))
}

func (s *Source) parse(origin string, data []byte) (*Config, error) {
	config := &Config{Origin: origin}
	if err := s.fill(config, data); err != nil {
		return nil, fmt.Errorf("cloud configuration %s: %w", origin, err)
	}
	return config, nil
}

func (s *Source) fill(c *Config, data []byte) error {
	root, err := parseObject(data)
	if err != nil {
		return err
	}
	if err := c.fields().read(root, ""); err != nil {
		return err
	}
	id := &c.Credentials
	id.TenantID = cmp.Or(s.env("AZURE_TENANT_ID"), id.TenantID)
	id.ClientID = cmp.Or(s.env("AZURE_CLIENT_ID"), id.ClientID)
	id.ClientSecret = cmp.Or(Secret(s.env("AZURE_CLIENT_SECRET")), id.ClientSecret)
	if path := s.env("AZURE_FEDERATED_TOKEN_FILE"); path != "" {
		id.UseWorkloadIdentity, id.FederatedTokenFile = true, path
	}
	c.AuthorityHost = s.env("AZURE_AUTHORITY_HOST")
	c.Cloud = strings.Join(strings.Fields(c.Cloud), "")
	if path := s.env("AZURE_ENVIRONMENT_FILEPATH"); path != "" && strings.EqualFold(c.Cloud, stackCloud) {
		if err := c.Environment.load(path); err != nil {
			// Not wrapped: an empty environment file is not an absent configuration.
			return fmt.Errorf("AZURE_ENVIRONMENT_FILEPATH %s: %s", path, err.Error())
		}
	}
	c.applyDefaults()
	return c.check()
}

func (e *Endpoints) load(path string) error {
	data, err := readFile(path)
	if err != nil {
		return err
	}
	root, err := parseObject(data)
	if err != nil {
		return err
	}
	return e.fields().read(root, "")
}
