package pmi

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// PMI's key-value store holds short words, so a value is stored as unpadded base64url, cut into parts under several keys:
//
//	KEY    = COUNT.PART0
//	KEY~1  = PART1
//	KEY~2  = PART2 ...
const (
	// partLen keeps a put within 1024 bytes even with the longest store name and key.
	partLen = 640
	// maxUserKey leaves room for a part's number.
	maxUserKey = maxKey - 1 - len("~1234567")
)

// ErrNotFound is wrapped by Get for a key that nobody put before the last barrier.
var ErrNotFound = errors.New("no such key")

// Put stores a value, which every rank can get after the next Barrier. Use each key once.
// A key has up to 55 letters, digits and characters of "-_./:".
func (c *Client) Put(ctx context.Context, key string, value []byte) error {
	if err := checkKey(key); err != nil {
		return err
	}
	text := base64.RawURLEncoding.EncodeToString(value)
	count := max(1, (len(text)+partLen-1)/partLen)
	for i := range count {
		part := text[i*partLen : min(len(text), (i+1)*partLen)]
		if i == 0 {
			part = strconv.Itoa(count) + "." + part
		}
		request := fmt.Sprintf("cmd=put kvsname=%s key=%s value=%s", c.kvsName, partKey(key, i), part)
		if _, err := c.call(ctx, request, "put_result"); err != nil {
			return fmt.Errorf("PMI put of %s: %w", key, err)
		}
	}
	return nil
}

// Get returns a value that some rank put before the last Barrier. It does not wait for a value to appear.
func (c *Client) Get(ctx context.Context, key string) ([]byte, error) {
	if err := checkKey(key); err != nil {
		return nil, err
	}
	first, err := c.getPart(ctx, key, 0)
	if err != nil {
		return nil, err
	}
	header, part, found := strings.Cut(first, ".")
	count, err := strconv.Atoi(header)
	if !found || err != nil {
		return nil, fmt.Errorf("PMI get of %s: %q was not stored by this library", key, first)
	}
	text := []byte(part)
	for i := 1; i < count; i++ {
		part, err := c.getPart(ctx, key, i)
		if err != nil {
			return nil, err
		}
		text = append(text, part...)
	}
	value, err := base64.RawURLEncoding.AppendDecode(nil, text)
	if err != nil {
		return nil, fmt.Errorf("PMI get of %s: %w", key, err)
	}
	return value, nil
}

func (c *Client) getPart(ctx context.Context, key string, i int) (string, error) {
	reply, err := c.call(ctx, fmt.Sprintf("cmd=get kvsname=%s key=%s", c.kvsName, partKey(key, i)), "get_result")
	if errors.Is(err, errRefused) {
		err = ErrNotFound
	}
	if err != nil {
		return "", fmt.Errorf("PMI get of %s: %w", partKey(key, i), err)
	}
	return reply["value"], nil
}

func partKey(key string, i int) string {
	if i == 0 {
		return key
	}
	return key + "~" + strconv.Itoa(i)
}

func checkKey(key string) error {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./:"
	if key == "" || len(key) > maxUserKey || strings.Trim(key, allowed) != "" {
		return fmt.Errorf("PMI key %q must have 1 to %d letters, digits or characters of \"-_./:\"", key, maxUserKey)
	}
	return nil
}
