package config

// Caido is the [caido] table.
type Caido struct{}

func (f *File) checkCaido() error { return nil }
