// Package driver implements the CSI services. A handler checks the request,
// turns its strings into typed values, calls the domain and builds the reply.
// Errors leave handlers as faults and become gRPC codes in one place.
package driver

// DefaultName is the name by which StorageClasses and PersistentVolumes refer
// to the driver.
const DefaultName = "disk.csi.azure.com"

// wellKnownZoneKey is the label that Kubernetes itself uses for a node's zone.
const wellKnownZoneKey = "topology.kubernetes.io/zone"

// ZoneKey is the driver's own topology key. Existing volumes carry it in their
// node affinity, so every node reports it, with an empty value if it has no zone.
func ZoneKey(driverName string) string { return "topology." + driverName + "/zone" }
