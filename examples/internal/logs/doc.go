// Package logs tests the command's replay on logs that the real programs write.
package logs
