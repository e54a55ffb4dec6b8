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

func versionCommand() *cobra.Command {
	type build struct {
		Version  string `json:"version"`
		Go       string `json:"go"`
		Platform string `json:"platform"`
	}
	return jsonFlag(&cobra.Command{
		Use:     "version",
		Short:   "Print the release and the platform",
		Example: "  wgft version",
		Args:    takes(),
		RunE: run(func(cmd *cobra.Command, _ []string) error {
			return show(cmd, build{version(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}, func(w io.Writer, b build) {
				fmt.Fprintln(w, "wgft", b.Version, b.Go, b.Platform)
			})
		}),
	})
}
