package meter

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strings"
)

// maxAmount bounds rates and quotas, so that sums of them cannot overflow.
const maxAmount = 1e18

// unit is a way to write an amount.
type unit struct {
	name string
	bits uint64
}

var (
	bitUnits     = []unit{{"Tbit", 1e12}, {"Gbit", 1e9}, {"Mbit", 1e6}, {"kbit", 1e3}, {"bit", 1}}
	decimalUnits = []unit{{"PB", 8e15}, {"TB", 8e12}, {"GB", 8e9}, {"MB", 8e6}, {"kB", 8e3}, {"B", 8}}
	binaryUnits  = []unit{{"PiB", 8 << 50}, {"TiB", 8 << 40}, {"GiB", 8 << 30}, {"MiB", 8 << 20}, {"KiB", 8 << 10}}

	amountPattern = regexp.MustCompile(`^(\d{1,20}(?:\.\d{1,20})?)[\s\p{Zs}]*([A-Za-z].{0,20})?$`)
)

// splitAmount splits "1.5 MB/s" into its number and the text after it.
func splitAmount(s string) (number *big.Rat, suffix string, ok bool) {
	m := amountPattern.FindStringSubmatch(strings.TrimSpace(s))
	if m == nil {
		return nil, "", false
	}
	number, ok = new(big.Rat).SetString(m[1])
	return number, m[2], ok
}

func findUnit(name string, families ...[]unit) (unit, bool) {
	for _, family := range families {
		for _, u := range family {
			if strings.EqualFold(u.name, name) {
				return u, true
			}
		}
	}
	return unit{}, false
}

// bytes returns number of u in whole bytes. Nothing rounds down to zero, which
// would mean "no limit".
func (u unit) bytes(number *big.Rat) (uint64, error) {
	n := new(big.Int).Mul(number.Num(), new(big.Int).SetUint64(u.bits))
	n.Quo(n, number.Denom()).Rsh(n, 3)
	switch {
	case !n.IsUint64() || n.Uint64() > maxAmount:
		return 0, errors.New("is too large")
	case n.Sign() == 0 && number.Sign() != 0:
		return 0, errors.New("is less than one byte")
	}
	return n.Uint64(), nil
}

// formatAmount writes bytes exactly, in the largest unit of family that needs
// at most three decimals. It returns "" if there is none.
func formatAmount(bytes uint64, family []unit) string {
	for _, u := range family {
		bits := new(big.Int).Lsh(new(big.Int).SetUint64(bytes), 3)
		number := new(big.Rat).SetFrac(bits, new(big.Int).SetUint64(u.bits))
		if decimals, exact := number.FloatPrec(); exact && decimals <= 3 && number.Cmp(big.NewRat(1, 1)) >= 0 {
			return fmt.Sprint(number.FloatString(decimals), u.name)
		}
	}
	return ""
}

// shorter returns the shorter of two spellings; alternative may be empty.
func shorter(usual, alternative string) string {
	if alternative != "" && len(alternative) < len(usual) {
		return alternative
	}
	return usual
}
