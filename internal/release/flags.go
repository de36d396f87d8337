package release

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// PlainFlagError rewords the error for a flag whose value is not a number, in which pflag quotes package strconv. It returns any
// other error as it is.
func PlainFlagError(err error) error {
	cause, ok := errors.AsType[*strconv.NumError](err)
	if !ok || cause.Func != "ParseInt" {
		return err
	}
	prefix := strings.TrimSuffix(err.Error(), cause.Error())
	if errors.Is(cause, strconv.ErrRange) {
		return fmt.Errorf("%sthe number is too large", prefix)
	}
	return fmt.Errorf("%swant a whole number", prefix)
}
