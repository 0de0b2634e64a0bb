// Package config reads azure.json, the file that the driver shares with
// Kubernetes' Azure cloud provider.
package config

import (
	"cmp"
	"strings"
	"time"
)

// Config is the part of azure.json that matters for disks.
type Config struct {
	// Origin names the Secret or file that the settings came from.
	Origin string
	// Warnings are doubts about the file that do not stop the driver.
	Warnings []string

	SubscriptionID string
	ResourceGroup  string
	// Location is in lower case and has no spaces.
	Location             string
	ExtendedLocationName string
	ExtendedLocationType string

	// NodeResourceGroups are searched for nodes, besides ResourceGroup.
	NodeResourceGroups []string
	// NodeTags narrows node listings to VMs and scale sets with all these tags.
	NodeTags map[string]string

	Cloud                   string
	ResourceManagerEndpoint string
	DisableAzureStackCloud  bool
	// Environment holds the endpoints of an Azure Stack environment file.
	Environment Endpoints
	// AuthorityHost is the value of AZURE_AUTHORITY_HOST.
	AuthorityHost string
	// APIVersions are overrides, or Azure Stack's versions. Empty means the default.
	APIVersions APIVersions

	Backoff     Backoff
	CacheTTL    CacheTTL
	Credentials Credentials
}

// APIVersions are the api-version values to send for each resource type.
type APIVersions struct {
	// Disks also covers snapshots.
	Disks           string
	VirtualMachines string
	ScaleSets       string
}

// Backoff holds the cloudProviderBackoff settings. If Enabled, all are filled in.
type Backoff struct {
	Enabled  bool
	Retries  int
	Duration time.Duration
	Exponent float64
	Jitter   float64
}

// CacheTTL holds the lifetimes of cached listings. Zero means "not set".
type CacheTTL struct {
	Disabled          bool
	ScaleSets         time.Duration
	UniformInstances  time.Duration
	FlexibleScaleSets time.Duration
	FlexibleInstances time.Duration
	VirtualMachines   time.Duration
	NonUniformNodes   time.Duration
}

// Credentials say who the driver is, with the environment's overrides applied.
type Credentials struct {
	TenantID string
	ClientID string
	// IdentitySystem is "adfs" on an Azure Stack that does not use Entra ID.
	IdentitySystem string

	UseWorkloadIdentity bool
	FederatedTokenFile  string

	UseManagedIdentity     bool
	UserAssignedIdentityID string

	ClientSecret        Secret
	CertificatePath     string
	CertificatePassword Secret
	IdentityFile        string

	// NetworkTenantID is a second tenant that holds the nodes' network.
	NetworkTenantID string
	AuxiliaryToken  VaultSecret
}

// VaultSecret names a Key Vault secret.
type VaultSecret struct {
	SubscriptionID string
	ResourceGroup  string
	VaultName      string
	SecretName     string
}

// Secret is text that is hidden when it is printed or logged.
type Secret string

func (Secret) String() string { return "[hidden]" }

// GoString hides the secret from %#v.
func (s Secret) GoString() string { return s.String() }

// MarshalText hides the secret from structured logs.
func (s Secret) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// Endpoints are the addresses of one Azure cloud.
type Endpoints struct {
	ResourceManager string
	// Authority issues tokens, and Audience is what they are issued for.
	Authority string
	Audience  string
}

const stackCloud = "AzureStackCloud"

var (
	publicCloud = Endpoints{"https://management.azure.com", "https://login.microsoftonline.com/", "https://management.core.windows.net/"}
	chinaCloud  = Endpoints{"https://management.chinacloudapi.cn", "https://login.chinacloudapi.cn/", "https://management.core.chinacloudapi.cn/"}
	usGovCloud  = Endpoints{"https://management.usgovcloudapi.net", "https://login.microsoftonline.us/", "https://management.core.usgovcloudapi.net/"}

	cloudsByName = map[string]Endpoints{
		"":                       publicCloud,
		"azurecloud":             publicCloud,
		"azurepubliccloud":       publicCloud,
		"azurechinacloud":        chinaCloud,
		"azureusgovernment":      usGovCloud,
		"azureusgovernmentcloud": usGovCloud,
	}
)

// IsAzureStack reports whether Azure Stack's limits and API versions apply.
func (c *Config) IsAzureStack() bool {
	return strings.EqualFold(c.Cloud, stackCloud) && !c.DisableAzureStackCloud
}

// ResourceManager is the address of Azure Resource Manager, with no final slash.
func (c *Config) ResourceManager() string {
	return strings.TrimRight(cmp.Or(c.Environment.ResourceManager, c.ResourceManagerEndpoint, c.BuiltInEndpoints().ResourceManager), "/")
}

// BuiltInEndpoints are those of the named cloud, or the public cloud's for an unknown name.
func (c *Config) BuiltInEndpoints() Endpoints {
	endpoints := cmp.Or(cloudsByName[strings.ToLower(c.Cloud)], publicCloud)
	// The workload identity webhook sets the variable to the public authority
	// unless told otherwise, so it must not outrank a sovereign cloud's own.
	if endpoints == publicCloud && c.AuthorityHost != "" {
		endpoints.Authority = c.AuthorityHost
	}
	return endpoints
}

// IsCloud reports whether name is one of the names of the configured cloud.
func (c *Config) IsCloud(name string) bool {
	ours, known := cloudsByName[strings.ToLower(c.Cloud)]
	return strings.EqualFold(name, c.Cloud) || (known && ours == cloudsByName[strings.ToLower(name)])
}
