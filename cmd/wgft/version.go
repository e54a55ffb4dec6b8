package main

import (
	"fmt"
	"io"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// release is set by the linker: -ldflags "-X main.release=v1.2.3".
var release string

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && release == "" {
		return info.Main.Version
	}
	return release
}

type build struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func thisBuild() build {
	return build{version(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
}

func (b build) String() string { return fmt.Sprintf("wgft %s %s %s", b.Version, b.Go, b.Platform) }

func versionCommand() *cobra.Command {
	return jsonFlag(&cobra.Command{
		Use:     "version",
		Short:   "Print the release and the platform",
		Example: "  wgft version",
		Args:    takes(),
		RunE: run(func(cmd *cobra.Command, _ []string) error {
			return show(cmd, thisBuild(), func(w io.Writer, b build) { fmt.Fprintln(w, b) })
		}),
	})
}
