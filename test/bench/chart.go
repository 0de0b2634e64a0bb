package main

import (
	"fmt"
	"html"
	"strings"
)

// The chart's measures, in pixels.
const (
	chartWidth = 820
	chartTop   = 88
	margin     = 20
	barsLeft   = 180
	longestBar = 560
	barPitch   = 16
	groupGap   = 18
)

// barColours can be told apart with any kind of colour blindness.
var barColours = []string{"#0072b2", "#e69f00", "#999999", "#009e73", "#cc79a7"}

func colourOf(driver int) string { return barColours[driver%len(barColours)] }

type drawing struct{ strings.Builder }

func (d *drawing) text(x, y float64, attributes, text string) {
	fmt.Fprintf(d, `<text x="%.0f" y="%.0f" %s>%s</text>`+"\n", x, y, attributes, html.EscapeString(text))
}

func (d *drawing) box(x, y, width, height float64, colour string) {
	fmt.Fprintf(d, `<rect x="%.1f" y="%.0f" width="%.1f" height="%.0f" fill="%s"/>`+"\n", x, y, width, height, colour)
}

// chart draws the headline figure of each scenario in which that is a time.
func (c *comparison) chart() string {
	const title, quiet = "Time to attach and detach, simulated", `fill="#555"`
	var d drawing
	d.text(margin, 28, `font-size="17" font-weight="bold"`, title)
	d.text(margin, 47, quiet, "Workload: "+c.workload.String()+". Shorter is better. Each scenario has a scale of its own.")
	c.drawLegend(&d, 60)
	y := float64(chartTop)
	for _, scenario := range c.scenarios {
		if figures := c.targets(scenario); figures[0].unit == inSeconds {
			d.text(margin, y+11, `font-weight="bold"`, scenario)
			d.text(margin, y+26, quiet, figures[0].name)
			c.drawBars(&d, y, scenario, figures[0].figure)
			y += float64(max(len(c.drivers), 2)*barPitch + groupGap)
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%.0[2]f" viewBox="0 0 %[1]d %.0[2]f" role="img" font-family="sans-serif" font-size="12">
<title>%[3]s</title>
<rect width="100%%" height="100%%" fill="white"/>
%[4]s</svg>
`, chartWidth, y, title, d.String())
}

func (c *comparison) drawLegend(d *drawing, y float64) {
	const letterWidth = 7
	x := float64(barsLeft)
	for i, driver := range c.drivers {
		d.box(x, y, 12, 12, colourOf(i))
		d.text(x+17, y+10, "", driver)
		x += float64(40 + letterWidth*len(driver))
	}
	d.box(x, y-2, 1.5, 16, "black")
	d.text(x+8, y+10, "", "floor")
}

func (c *comparison) drawBars(d *drawing, top float64, scenario string, f figure) {
	var longest float64
	for _, driver := range c.drivers {
		if rs := c.runs(scenario, driver); rs.usable() {
			longest = max(longest, rs.median(f.of))
		}
	}
	for i, driver := range c.drivers {
		rs, y, length := c.runs(scenario, driver), top+float64(i*barPitch), 0.0
		if rs.usable() {
			length = longestBar * rs.median(f.of) / longest
			d.box(barsLeft, y, length, barPitch-2, colourOf(i))
		}
		d.text(barsLeft+length+6, y+11, "", cell(rs, target{figure: f}, false))
	}
	if floor, known := c.floor(scenario, f); known {
		d.box(barsLeft+longestBar*floor/longest, top-3, 1.5, float64(len(c.drivers)*barPitch+4), "black")
	}
}
