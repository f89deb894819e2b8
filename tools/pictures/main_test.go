package main

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPictureIsCurrent(t *testing.T) {
	want, err := draw()
	require.NoError(t, err)
	got, err := os.ReadFile("../../docs/algorithms.svg")
	require.NoError(t, err)
	require.Equal(t, want, string(got), "run make pictures")
}
