package panel

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
)

// This file reads the shapes that PHP gives to plain values.

// A number may come as a string, as some database drivers return it. Null is zero.
type number float64

func (n *number) UnmarshalJSON(text []byte) error {
	digits := strings.Trim(string(text), `"`)
	if digits == "null" || digits == "" {
		*n = 0
		return nil
	}
	value, err := strconv.ParseFloat(digits, 64)
	if err != nil || math.IsNaN(value) || math.IsInf(value, 0) {
		return errors.New("something else stands where a number should")
	}
	*n = number(value)
	return nil
}

func (n number) isWholeUpTo(most float64) bool {
	return n >= 1 && float64(n) <= most && float64(n) == math.Trunc(float64(n))
}

// eachItem decodes a list, an item at a time. An array that has been filtered
// keeps its old indexes, and so comes as an object.
func eachItem[T any](list json.RawMessage, most int, visit func(T) error) error {
	decoder := json.NewDecoder(bytes.NewReader(list))
	opening, _ := decoder.Token()
	if opening != json.Delim('[') && opening != json.Delim('{') {
		return errors.New("want a list")
	}
	for n := 1; decoder.More(); n++ {
		if n > most {
			return fmt.Errorf("more than the limit of %d", most)
		}
		if opening == json.Delim('{') {
			if _, err := decoder.Token(); err != nil {
				return err
			}
		}
		var item T
		err := decoder.Decode(&item)
		if err == nil {
			err = visit(item)
		}
		if err != nil {
			return fmt.Errorf("item %d: %w", n, plainJSONError(err))
		}
	}
	return nil
}

// isBlank reports whether a value is absent, null or an empty list.
func isBlank(value json.RawMessage) bool {
	switch string(bytes.Join(bytes.Fields(value[:min(len(value), 64)]), nil)) {
	case "", "null", "[]", "{}":
		return true
	}
	return false
}

// plainJSONError leaves out the names of Go types.
func plainJSONError(err error) error {
	wrong, ok := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case !ok:
		return err
	case wrong.Field == "":
		return errors.New("want an object")
	}
	return fmt.Errorf("%s has the wrong type", wrong.Field)
}
