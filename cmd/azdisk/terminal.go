package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/azdisk/azdisk-csi/internal/cli/render"
)

const (
	usualWidth = 80
	mostWidth  = 120
)

// terminalWidth returns 0 for a stream that is not a terminal.
func terminalWidth(stream any) int {
	file, ok := stream.(*os.File)
	if !ok || !term.IsTerminal(int(file.Fd())) {
		return 0
	}
	if width, _, err := term.GetSize(int(file.Fd())); err == nil && width > 0 {
		return width
	}
	return usualWidth
}

func takesEscapes(stream io.Writer) bool {
	return terminalWidth(stream) > 0 && os.Getenv("TERM") != "dumb"
}

func (a *app) printer(out io.Writer) *render.Printer {
	p := &render.Printer{Out: out, Width: usualWidth, Wide: a.output == "wide", Now: time.Now()}
	if width := terminalWidth(out); width > 0 {
		p.Width, p.Colour = min(width, mostWidth), takesEscapes(out) && os.Getenv("NO_COLOR") == ""
	}
	return p
}

// statusLine shows what is being waited for. A terminal has it on one line that is
// rewritten. A log gets a line now and then, and so none from a quick command.
type statusLine struct {
	out     io.Writer
	inPlace bool

	mu      sync.Mutex
	shown   bool
	written time.Time
}

func newStatusLine(out io.Writer) *statusLine {
	return &statusLine{out: out, inPlace: takesEscapes(out), written: time.Now()}
}

func (s *statusLine) show(text string) {
	const logEvery = 30 * time.Second
	s.mu.Lock()
	defer s.mu.Unlock()
	line := []rune(render.Clean(text) + "...")
	if s.inPlace {
		s.shown = true
		fmt.Fprint(s.out, "\r\x1b[K"+string(line[:min(len(line), terminalWidth(s.out)-1)]))
	} else if time.Since(s.written) > logEvery {
		s.written = time.Now()
		fmt.Fprintln(s.out, string(line))
	}
}

func (s *statusLine) clear() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.shown {
		s.shown = false
		fmt.Fprint(s.out, "\r\x1b[K")
	}
}

// confirm asks a person. Input that is not a terminal is never taken for consent.
func (a *app) confirm(ctx context.Context, question string) bool {
	a.status.clear()
	if terminalWidth(a.in) == 0 {
		a.printer(a.errOut).Say("Nothing was changed. To go ahead, run this in a terminal or add --yes.")
		return false
	}
	fmt.Fprintf(a.errOut, "\n%s ", strings.TrimSpace(question+" Type yes to go ahead:"))
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(a.in).ReadString('\n') // Any error is a no.
		answer <- line
	}()
	select {
	case line := <-answer:
		if strings.EqualFold(strings.TrimSpace(line), "yes") {
			return true
		}
	case <-ctx.Done():
	}
	a.printer(a.errOut).Say("Nothing was changed.")
	return false
}
