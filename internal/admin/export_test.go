package admin

import (
	"maps"
	"slices"
)

// Patterns returns every route of the API.
func Patterns(d Daemon) []string { return slices.Sorted(maps.Keys(routes(d))) }

type (
	FlowMove  = flowMove
	QRRequest = qrRequest
	QRCode    = qrCode
)

const MaxUserSeries = maxUserSeries
