// Package hold keeps a SYN waiting until its destination has answered the
// gateway. A plain redirect would complete every handshake, and so make closed
// ports look open and dead hosts look alive.
package hold
