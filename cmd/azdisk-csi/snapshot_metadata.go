package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/client-go/util/cert"

	"github.com/azdisk/azdisk-csi/driver"
	"github.com/azdisk/azdisk-csi/internal/azure"
	"github.com/azdisk/azdisk-csi/internal/azure/config"
	"github.com/azdisk/azdisk-csi/internal/pause"
	"github.com/azdisk/azdisk-csi/internal/plugin"
)

// announceEvery bounds how long the announcement stays away if something deletes it.
const announceEvery = time.Minute

// runSnapshotMetadata serves changed-block tracking beside the real controller.
// It changes no disk or VM, so it needs no Lease and watches nothing.
func (p *process) runSnapshotMetadata(ctx context.Context, cloud *config.Config, client *azure.Client) error {
	if host := p.disks.metadataHost; host != "" {
		certificate, err := ensureCertificate(p.disks.metadataTLSDir, host)
		if err != nil {
			return fmt.Errorf("--snapshot-metadata-tls-dir: %w", err)
		}
		go p.announceMetadataService(ctx, host, certificate)
	}
	parts := plugin.NewController(plugin.Options{Client: client, Cloud: cloud, Logger: p.log})
	return p.serveCSI(ctx, driver.ServerConfig{Controller: parts.Service, SnapshotMetadataOnly: true}, nil, parts.Close)
}

func (p *process) announceMetadataService(ctx context.Context, host string, certificate []byte) {
	owner, _, _ := strings.Cut(host, ".")
	for {
		if err := p.kube.AnnounceMetadataService(ctx, host, certificate, owner); err != nil && ctx.Err() == nil {
			p.log.Error("backup tools cannot find this service; is the SnapshotMetadataService CRD installed?", "error", err)
		}
		if pause.For(ctx, announceEvery) != nil {
			return
		}
	}
}

// ensureCertificate keeps one that is there, since the sidecar may be serving with it.
func ensureCertificate(dir, host string) (certPEM []byte, _ error) {
	file := filepath.Join(dir, "tls.crt")
	if certPEM, err := os.ReadFile(file); !errors.Is(err, fs.ErrNotExist) {
		return certPEM, err
	}
	certPEM, keyPEM, err := selfSigned(host)
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, "tls.key"), keyPEM, 0o600)
	}
	if err == nil {
		err = os.WriteFile(file, certPEM, 0o600)
	}
	return certPEM, err
}

// selfSigned makes a certificate that outlasts any pod, followed by that of its CA, whose key is forgotten.
func selfSigned(host string) (certPEM, keyPEM []byte, _ error) {
	return cert.GenerateSelfSignedCertKeyWithOptions(cert.SelfSignedCertKeyOptions{Host: host, MaxAge: 10 * 365 * 24 * time.Hour})
}
