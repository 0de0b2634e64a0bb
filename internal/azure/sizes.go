package azure

import (
	"context"
	"net/url"
	"strconv"
	"strings"
)

// Size is what a VM size allows.
type Size struct {
	MaxDataDisks int
	PremiumIO    bool
}

// Sizes reads the VM sizes of a region, by lower-case name. The reply runs to
// megabytes, so callers keep the result.
func (c *Client) Sizes(ctx context.Context, subscription, location string) (map[string]Size, error) {
	type sku struct {
		ResourceType string
		Name         string
		Capabilities []struct{ Name, Value string }
	}
	sizes := map[string]Size{}
	err := visit(ctx, c, c.skuListing(subscription, location), func(item sku) {
		if item.ResourceType != string(TypeVM) {
			return
		}
		var size Size
		for _, capability := range item.Capabilities {
			switch capability.Name {
			case "MaxDataDiskCount":
				size.MaxDataDisks, _ = strconv.Atoi(capability.Value) // 0 stands for unknown.
			case "PremiumIO":
				size.PremiumIO = strings.EqualFold(capability.Value, "True")
			}
		}
		sizes[strings.ToLower(item.Name)] = size
	})
	return sizes, err
}

func (c *Client) skuListing(subscription, location string) listing {
	query := url.Values{"api-version": {"2021-07-01"}, "$filter": {"location eq '" + location + "'"}}
	if c.azureStack {
		query.Set("api-version", "2017-09-01")
	}
	return computeListing(apiListSKUs, subscription, "skus?"+strings.ReplaceAll(query.Encode(), "+", "%20"))
}
