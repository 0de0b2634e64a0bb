package kube

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
)

// LabelledVolumes maps the names of this driver's PersistentVolumes that have a label to their handles.
func (c *Client) LabelledVolumes(ctx context.Context, key string) (map[string]string, error) {
	handles := map[string]string{}
	err := c.api.Volumes.List(ctx, func(v *corev1.PersistentVolume) {
		if _, labelled := v.Labels[key]; labelled && c.handle(&v.Spec) != "" {
			handles[v.Name] = c.handle(&v.Spec)
		}
	})
	return handles, err
}

// SetVolumeLabel puts a label on a PersistentVolume.
func (c *Client) SetVolumeLabel(ctx context.Context, volume, key, value string) error {
	return c.patchVolumeLabel(ctx, volume, key, value)
}

// RemoveVolumeLabel takes a label off a PersistentVolume. Either may be gone already.
func (c *Client) RemoveVolumeLabel(ctx context.Context, volume, key string) error {
	if err := c.patchVolumeLabel(ctx, volume, key, nil); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

func (c *Client) patchVolumeLabel(ctx context.Context, volume, key string, value any) error {
	return c.api.Volumes.Patch(ctx, volume, types.MergePatchType, fields{"metadata": fields{"labels": fields{key: value}}})
}
