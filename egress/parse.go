package egress

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// ParseRule reads a rule in the syntax of docs/policy.md. It takes what people
// paste: any letter case, stray spaces, and a URL with a query or fragment,
// which are dropped.
func ParseRule(action Action, text string) (*Rule, error) {
	r, err := parseRule(action, text)
	if err != nil {
		return nil, fmt.Errorf("bad rule %q: %w", hidePassword(text), err)
	}
	return r, nil
}

// credentialsInURL matches user@ and user:password@, also where the password holds a slash. It leaves host/@scope and host:443/@scope.
var credentialsInURL = regexp.MustCompile(`(^|://|\s)(?:[^\s/@]+|[^\s/@:\[]+:\d*[^\s/@\d,*:-][^\s@]*)@`)

func hidePassword(text string) string { return credentialsInURL.ReplaceAllString(text, "$1***@") }

func parseRule(action Action, text string) (*Rule, error) {
	if action != Allow && action != Deny && action != Target {
		return nil, fmt.Errorf("the action %q is none of allow, deny and target", action)
	}
	methods, dest, err := splitMethods(text)
	if err != nil {
		return nil, err
	}
	r := &Rule{action: action, methods: methods}
	if name, ok := strings.CutPrefix(dest, "@"); ok {
		return r, r.setNamed(strings.ToLower(name))
	}
	d, err := splitDestination(dest)
	if err != nil {
		return nil, err
	}
	if err := r.setDestination(d); err != nil {
		return nil, err
	}
	r.text = r.format(d.ports != "")
	return r, nil
}

var commonMethods = []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "CONNECT", "QUERY"}

func splitMethods(text string) (methods []string, dest string, err error) {
	fields := strings.Fields(text)
	if len(fields) == 0 {
		return nil, "", errors.New("it is empty; name a host, as in example.com")
	}
	last := len(fields) - 1
	for word := range strings.FieldsFuncSeq(strings.Join(fields[:last], ","), func(r rune) bool { return r == ',' }) {
		method := strings.ToUpper(word)
		// An unusual method must be in capitals, which tells it from a second host.
		if !slices.Contains(commonMethods, method) && strings.Trim(word, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-_") != "" {
			return nil, "", fmt.Errorf("%q is not an HTTP method; a rule holds one destination and no other spaces", hidePassword(word))
		}
		methods = append(methods, method)
	}
	slices.Sort(methods)
	return slices.Compact(methods), fields[last], nil
}

func (r *Rule) setDestination(d destination) (err error) {
	host, err := parseHostPattern(d.host)
	if err != nil {
		return err
	}
	r.hosts = []hostPattern{host}
	if err := r.setScheme(d); err != nil {
		return err
	}
	switch {
	case d.mayBePage():
		return fmt.Errorf("%s could be a range or a page; write %s%s for the range, or https://%s%s for the page", d.host, host, d.path, d.host, d.path)
	case r.action == Target && host == hostPattern{}:
		return errors.New("a target names what you are authorised to test; to allow any public host, allow * instead")
	case r.action == Target && r.methods != nil:
		return errors.New("a target is a host, a range or a URL, with no methods; narrow it with deny rules")
	case r.protocol != "" && (r.methods != nil || d.path != "" && d.path != "/"):
		return errors.New("a direct rule has no methods or path; use https:// for web traffic")
	case r.action != Target: // a target URL stands for its whole origin
		r.path = parsePathPattern(d.path)
	}
	return r.setPorts(d)
}

func (r *Rule) setScheme(d destination) error {
	switch d.scheme {
	case "", "http", "https":
		r.scheme = d.scheme
	case "ws":
		r.scheme = "http"
	case "wss":
		r.scheme = "https"
	case "tcp", "udp", "icmp":
		r.protocol = Protocol(d.scheme)
	default:
		ports := d.ports
		if ports == "" {
			ports = "PORT"
		}
		return fmt.Errorf("the scheme %q is none of http, https, tcp, udp and icmp; for another protocol write tcp://%s:%s", d.scheme, d.host, ports)
	}
	return nil
}

func (r *Rule) setPorts(d destination) (err error) {
	switch {
	case r.protocol == ICMP && d.ports != "":
		return fmt.Errorf("ICMP has no ports; write icmp://%s", d.host)
	case d.ports != "":
		r.ports, err = ParsePorts(d.ports)
	case r.protocol == ICMP, r.protocol != "" && r.action == Deny:
		r.ports = allPorts
	case r.protocol != "":
		return fmt.Errorf("the port is missing; write %s://%s:PORT, or :* for every port", r.protocol, d.host)
	case r.scheme == "" && r.action != Allow:
		r.ports, r.whole = allPorts, !r.narrowed()
	default:
		r.ports = portsForScheme[r.scheme]
	}
	return err
}

func (r *Rule) format(portsGiven bool) string {
	scheme := r.scheme + string(r.protocol)
	// Without its port, the page https://10.0.0.0:443/8 would read as a range.
	first, _, _ := strings.Cut(strings.TrimPrefix(r.path.text, "/"), "/")
	needsPort := r.Prefix().IsSingleIP() && isDigits(first[:indexOrEnd(first, ":")])
	var ports string
	switch {
	case !needsPort && (!portsGiven || r.scheme != "" && slices.Equal(r.ports, portsForScheme[r.scheme])):
	case slices.Equal(r.ports, allPorts):
		ports = ":*"
	default:
		ports = ":" + r.ports.String()
	}
	host := r.hosts[0].String()
	if r.Prefix().Addr().Is6() && scheme+ports+r.path.text != "" {
		host = "[" + host + "]"
	}
	if scheme != "" {
		scheme += "://"
	}
	return r.formatMethods() + scheme + host + ports + r.path.text
}

func (r *Rule) formatMethods() string {
	if r.methods == nil {
		return ""
	}
	return strings.Join(r.methods, ",") + " "
}
