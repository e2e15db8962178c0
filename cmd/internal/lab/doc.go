// Package lab builds a sealed network for end-to-end tests and benchmarks.
//
//	Host                         World
//	eth0 198.18.0.2 ──────────── eth0 198.18.0.1       the resolver, 198.19.0.53
//	     2001:db8:1::2                2001:db8:1::1    machines, 198.19.0.0/16 and 2001:db8:9::/64
//
// Host stands for the user's computer and World for the internet. Host's
// default routes lead to World, which has no other link, so nothing that is
// sent in a lab can leave it. Each namespace also has its own /run,
// resolv.conf, hosts file, home and temporary folder. Labs share nothing, so
// any number can run at once, all on the same addresses and ports.
//
// A lab needs Linux, root and util-linux's nsenter.
package lab
