package render

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/azdisk/azdisk-csi/internal/cli/diagnose"
)

type column struct {
	name string
	text func(*Printer, diagnose.Row) string
	// number orders a column that is not ordered by its text.
	number func(diagnose.Row) int64
	wide   bool
}

func words(name string, text func(diagnose.Row) string) column {
	return column{name: name, text: func(_ *Printer, r diagnose.Row) string { return text(r) }}
}

func figure(name string, number func(diagnose.Row) int64, format func(int64) string) column {
	return column{name: name, number: number, text: func(_ *Printer, r diagnose.Row) string {
		if number(r) == 0 {
			return ""
		}
		return format(number(r))
	}}
}

func wide(c column) column {
	c.wide = true
	return c
}

func plainNumber(n int64) string { return strconv.FormatInt(n, 10) }

var diskColumns = []column{
	words("NAMESPACE", func(r diagnose.Row) string { return r.Namespace }),
	words("CLAIM", func(r diagnose.Row) string {
		if r.Kind == "volume" {
			return cmp.Or(r.Claim, "pv/"+r.Volume)
		}
		if r.Cause == diagnose.InRecycleBin && r.Was != "" {
			return map[string]string{"disk": "pvc/", "snapshot": "volumesnapshot/"}[r.Kind] + r.Was
		}
		return r.Kind + "/" + r.Name
	}),
	words("NODE", func(r diagnose.Row) string { return strings.Join(r.Nodes, ",") }),
	words("ZONE", func(r diagnose.Row) string { return r.Zone }),
	words("TYPE", func(r diagnose.Row) string { return r.SKU }),
	figure("SIZE", func(r diagnose.Row) int64 { return r.SizeBytes }, func(n int64) string { return resource.NewQuantity(n, resource.BinarySI).String() }),
	figure("USED", func(r diagnose.Row) int64 {
		if r.Usage == nil {
			return 0
		}
		return int64(r.Usage.Percent())
	}, func(n int64) string { return plainNumber(n) + "%" }),
	figure("IOPS", func(r diagnose.Row) int64 { return r.IOPS }, plainNumber),
	figure("MBPS", func(r diagnose.Row) int64 { return r.MBps }, plainNumber),
	{
		name: "SNAPSHOT", text: func(p *Printer, r diagnose.Row) string { return p.age(r.NewestSnapshot) },
		number: func(r diagnose.Row) int64 { return int64(time.Unix(0, 0).Sub(r.NewestSnapshot)) },
	},
	words("HEALTH", func(r diagnose.Row) string {
		if r.Cause == diagnose.InRecycleBin {
			return fmt.Sprintf("%s, %s left", r.Cause, duration.HumanDuration(max(time.Until(r.PurgeAt), 0)))
		}
		return cmp.Or(string(r.Cause), string(r.Verdict))
	}),
	wide(words("VOLUME", func(r diagnose.Row) string { return r.Volume })),
	wide(words("CLUSTER", func(r diagnose.Row) string { return r.Cluster })),
	wide(words("ID", func(r diagnose.Row) string { return r.ID })),
}

// DiskColumns returns the names that SortRows takes.
func DiskColumns() (names []string) {
	for _, c := range diskColumns {
		names = append(names, strings.ToLower(c.name))
	}
	return names
}

// SortRows orders by one of DiskColumns, the least first, and then by namespace and claim.
func SortRows(rows []diagnose.Row, by string) {
	order := []column{diskColumns[slices.Index(DiskColumns(), by)], diskColumns[0], diskColumns[1]}
	slices.SortStableFunc(rows, func(a, b diagnose.Row) (difference int) {
		for _, c := range order {
			if c.number != nil {
				difference = cmp.Compare(c.number(a), c.number(b))
			} else {
				difference = strings.Compare(c.text(nil, a), c.text(nil, b))
			}
			if difference != 0 {
				break
			}
		}
		return difference
	})
}

// Disks writes a row for each volume. A cell that could not be filled has "?".
func (p *Printer) Disks(rows []diagnose.Row, withNamespace bool) {
	table := make([][]string, len(rows)+1)
	for i, c := range diskColumns {
		if (c.wide && !p.Wide) || (i == 0 && !withNamespace) {
			continue
		}
		table[0] = append(table[0], c.name)
		for j, row := range rows {
			cell := c.text(p, row)
			if slices.Contains(row.Unfilled, c.name) {
				cell = "?"
			}
			table[j+1] = append(table[j+1], cell)
		}
	}
	p.table(table)
}

// Unfilled says which columns have a "?".
func (p *Printer) Unfilled(rows []diagnose.Row) {
	var parts []string
	for _, c := range diskColumns {
		lacking := 0
		for _, row := range rows {
			if slices.Contains(row.Unfilled, c.name) {
				lacking++
			}
		}
		if lacking > 0 {
			parts = append(parts, fmt.Sprintf("%s for %d", c.name, lacking))
		}
	}
	if len(parts) > 0 {
		p.hang(p.paint(yellow, "warning:")+" ", len("warning: "), "could not fill "+strings.Join(parts, ", ")+fmt.Sprintf(" of %d volumes; `azdisk explain` on one says why", len(rows)))
	}
}
