// Package interop tests Onceward against other people's implementations and
// clients. It is a module of its own, so that their dependencies stay out of ours.
package interop
