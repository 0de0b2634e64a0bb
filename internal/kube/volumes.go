package kube

import (
	"context"
)

// LabelledVolumes maps the names of this driver's PersistentVolumes that have a label to their handles.
func (c *Client) LabelledVolumes(ctx context.Context, key string) (map[string]string, error) {
	type labelledVolume struct {
		Metadata struct {
			Name   string
			Labels map[string]string
		}
		Spec volumeSpec
	}
	handles := map[string]string{}
	_, err := list(ctx, c.api, volumes, func(v labelledVolume) {
		if _, labelled := v.Metadata.Labels[key]; labelled && v.Spec.handle(c.driver) != "" {
			handles[v.Metadata.Name] = v.Spec.handle(c.driver)
		}
	})
	return handles, err
}
