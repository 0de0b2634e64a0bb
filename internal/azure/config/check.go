package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/azdisk/azdisk-csi/internal/azure"
)

func (c *Config) applyDefaults() {
	c.Location = azure.NormalLocation(c.Location)
	if c.ExtendedLocationName != "" && (c.ExtendedLocationType == "" || strings.EqualFold(c.ExtendedLocationType, edgeZone)) {
		c.ExtendedLocationType = edgeZone
	}
	if b := &c.Backoff; b.Enabled {
		// The cloud provider's defaults.
		b.Retries, b.Duration = cmp.Or(b.Retries, 6), cmp.Or(b.Duration, 5*time.Second)
		b.Exponent, b.Jitter = cmp.Or(b.Exponent, 1.5), cmp.Or(b.Jitter, 1)
	}
	if v := &c.APIVersions; c.IsAzureStack() {
		v.Disks = cmp.Or(v.Disks, "2019-03-01")
		v.VirtualMachines = cmp.Or(v.VirtualMachines, "2017-12-01")
		v.ScaleSets = cmp.Or(v.ScaleSets, "2019-07-01")
	}
}

const edgeZone = "EdgeZone"

var (
	plainName  = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)
	groupName  = regexp.MustCompile(`^[\pL\pM\pN_.()-]*[\pL\pM\pN_()-]$`)
	apiVersion = regexp.MustCompile(`^\d{4}-\d\d-\d\d(-[a-z]+)?$`)
)

func (c *Config) check() error {
	const date = "a date such as 2025-01-02"
	type rule struct {
		key, value string
		form       *regexp.Regexp
		example    string
		required   bool
	}
	rules := []rule{
		{"subscriptionId", c.SubscriptionID, plainName, "the subscription's ID alone, with no path, braces or quotes", true},
		{"resourceGroup", c.ResourceGroup, groupName, "the name of a resource group, with no path, spaces or quotes", true},
		{"location", c.Location, plainName, "a region, such as eastus2", true},
		{"tenantId", c.Credentials.TenantID, plainName, "the tenant's ID or domain", false},
		{"networkResourceTenantID", c.Credentials.NetworkTenantID, plainName, "the tenant's ID or domain", false},
		{"apiVersions.disks", c.APIVersions.Disks, apiVersion, date, false},
		{"apiVersions.virtualMachines", c.APIVersions.VirtualMachines, apiVersion, date, false},
		{"apiVersions.scaleSets", c.APIVersions.ScaleSets, apiVersion, date, false},
	}
	for _, group := range c.NodeResourceGroups {
		rules = append(rules, rule{"each item of nodeResourceGroups", group, groupName, "the name of a resource group", true})
	}
	for _, r := range rules {
		if r.value == "" && r.required {
			return fmt.Errorf("%s is missing; set it at the top level to %s", r.key, r.example)
		}
		if r.value != "" && !r.form.MatchString(r.value) {
			return fmt.Errorf("%s must be %s", r.key, r.example)
		}
	}
	if c.ExtendedLocationName == "" && c.ExtendedLocationType != "" {
		c.Warnings = append(c.Warnings, "extendedLocationType has no effect without extendedLocationName")
	}
	if c.Backoff.Enabled && c.Backoff.Exponent < 1 {
		return errors.New("cloudProviderBackoffExponent must be at least 1")
	}
	return c.checkCloud()
}

func (c *Config) checkCloud() error {
	if c.ResourceManagerEndpoint != "" || c.Environment.ResourceManager != "" {
		if !usableEndpoint(c.ResourceManager()) {
			return errors.New("resourceManagerEndpoint must be an https URL with no user or query, such as https://management.local.azurestack.external")
		}
		return nil
	}
	switch _, known := cloudsByName[strings.ToLower(c.Cloud)]; {
	case known:
		return nil
	case strings.EqualFold(c.Cloud, stackCloud):
		return errors.New("cloud is AzureStackCloud, so resourceManagerEndpoint or AZURE_ENVIRONMENT_FILEPATH must be set")
	}
	// A guess would send another cloud's credentials to the public one.
	return errors.New("cloud must be AzurePublicCloud, AzureChinaCloud, AzureUSGovernmentCloud or AzureStackCloud, unless resourceManagerEndpoint is set")
}

// usableEndpoint allows plain HTTP only to a proxy on this machine.
func usableEndpoint(endpoint string) bool {
	u, err := url.Parse(endpoint)
	if err != nil || u.Hostname() == "" || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return false
	}
	address, _ := netip.ParseAddr(u.Hostname())
	return u.Scheme == "https" || (u.Scheme == "http" && (u.Hostname() == "localhost" || address.IsLoopback()))
}
