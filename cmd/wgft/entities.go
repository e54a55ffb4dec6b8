package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/wgft/wgft/internal/admin"
	"github.com/wgft/wgft/internal/config"
	"github.com/wgft/wgft/internal/textfile"
)

var addExamples = map[config.Kind]string{
	config.KindUser:  "  wgft user add ann --password - --rate 20Mbit --quota 200GB/month",
	config.KindGroup: "  wgft group add guests --rate 50Mbit --priority low",
	config.KindRoute: "  wgft route add no-mail --to '*:25' --via block",
	config.KindRule: "  wgft rule add db --type forward --listen 5432 --to db.internal:5432 --via wg0\n" +
		"  wgft rule add game --type publish --proto udp --listen :2456 --agent home --to 192.168.1.20:2456",
}

func kindCommand(kind config.Kind) *cobra.Command {
	return &cobra.Command{
		Use:   string(kind),
		Short: fmt.Sprintf("Add, change, list and remove %ss", kind),
		Args:  cobra.NoArgs,
		RunE:  func(*cobra.Command, []string) error { return wrongCallf("want add, set, ls or rm") },
	}
}

func entityCommand(kind config.Kind) *cobra.Command {
	if kind == config.KindPeer {
		return peerCommand()
	}
	cmd := kindCommand(kind)
	add := changeCommand(kind, admin.Add, "Add a %s and keep it in the store", "added")
	add.Example = addExamples[kind]
	cmd.AddCommand(add,
		changeCommand(kind, admin.Set, "Change the given settings of a stored %s; an empty value unsets one", "changed"),
		changeCommand(kind, admin.Remove, "Remove a stored %s", "removed"),
		jsonFlag(&cobra.Command{
			Use:   "ls",
			Short: fmt.Sprintf("List the %ss of the file and of the store", kind),
			Args:  takes(),
			RunE: withDaemon(func(cmd *cobra.Command, client *admin.Client, _ []string) error {
				list, err := client.List(cmd.Context(), kind)
				if err != nil {
					return err
				}
				return show(cmd, list, printEntities)
			}),
		}))
	return cmd
}

func changeCommand(kind config.Kind, verb admin.Verb, short, done string) *cobra.Command {
	change := admin.Change{Verb: verb}
	cmd := &cobra.Command{
		Use:   string(verb) + " NAME",
		Short: fmt.Sprintf(short, kind),
		Args:  takes("NAME"),
		RunE: withDaemon(func(cmd *cobra.Command, client *admin.Client, args []string) error {
			settings, err := givenSettings(cmd, kind)
			if err != nil {
				return err
			}
			if verb == admin.Set && len(settings) == 0 && change.Before == "" {
				return wrongCallf("name a setting to change")
			}
			change.Entity = config.Entity{Kind: kind, Name: args[0], Settings: settings}
			applied, err := client.Change(cmd.Context(), change)
			if err != nil {
				return err
			}
			return report(cmd, applied, fmt.Sprint(done, " ", kind, " ", args[0]))
		}),
	}
	if verb == admin.Remove {
		return cmd
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	for _, key := range kind.Keys() {
		switch name := flagName(key); {
		case key.IsList:
			flags.StringSlice(name, nil, key.Help)
		case key.IsBool:
			flags.String(name, "", key.Help) // so that it can be unset
			flags.Lookup(name).NoOptDefVal = "true"
		default:
			flags.String(name, "", key.Help)
		}
	}
	if kind == config.KindRoute {
		flags.StringVar(&change.Before, "before", "", "go in front of this stored `route`")
	}
	return cmd
}

func flagName(key config.Key) string { return strings.ReplaceAll(key.Name, "_", "-") }

func givenSettings(cmd *cobra.Command, kind config.Kind) (settings config.Settings, err error) {
	settings = config.Settings{}
	for _, key := range kind.Keys() {
		switch name := flagName(key); {
		case !cmd.Flags().Changed(name):
		case key.IsList:
			settings[key.Name], err = cmd.Flags().GetStringSlice(name)
		default:
			settings[key.Name] = cmd.Flag(name).Value.String()
		}
		if err != nil {
			return nil, err
		}
	}
	if settings["password"] == "-" {
		text, err := textfile.Read(cmd.InOrStdin())
		password := strings.TrimRight(string(text), "\r\n")
		if err != nil || password == "" || strings.ContainsAny(password, "\r\n") {
			return nil, wrongCallf("want the password alone, on one line of stdin")
		}
		settings["password"] = password
	}
	return settings, nil
}

func printEntities(w io.Writer, list []config.Listed) {
	t := newTable(w, "NAME", "SOURCE", "SETTINGS")
	for _, entity := range list {
		var settings []string
		for _, key := range entity.Kind.Keys() {
			if value, set := entity.Settings[key.Name]; set {
				settings = append(settings, fmt.Sprint(key.Name, "=", value))
			}
		}
		t.row(entity.Name, entity.Source, strings.Join(settings, " "))
	}
	t.end()
}
