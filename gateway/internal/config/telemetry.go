package config

// Telemetry is the [telemetry] table.
type Telemetry struct {
	Metrics ListenAddr `toml:"metrics"`
}

func (f *File) checkTelemetry() error { return nil }
