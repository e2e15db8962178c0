package trust

import (
	"context"
	"crypto/md5"
	"crypto/sha1"
	"crypto/x509"
	"database/sql"
	"encoding/asn1"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"strings"

	_ "modernc.org/sqlite" // NSS keeps its certificates in SQLite
)

// NSSFolders lists where under the home folder Chromium looks for [NSSFiles].
// It uses the first if that exists, and since version 146 the second otherwise.
var NSSFolders = []string{".pki/nssdb", ".local/share/pki/nssdb"}

// The PKCS #11 attributes that we set. Each is a column named "a" and its number.
const (
	ckaClass           = 0x0
	ckaToken           = 0x1
	ckaPrivate         = 0x2
	ckaLabel           = 0x3
	ckaValue           = 0x11
	ckaCertificateType = 0x80
	ckaIssuer          = 0x81
	ckaSerialNumber    = 0x82
	ckaSubject         = 0x101
	ckaID              = 0x102
	ckaModifiable      = 0x170
	ckaTrustServerAuth = 0xce536358
	ckaTrustClientAuth = 0xce536359
	ckaTrustCodeSign   = 0xce53635a
	ckaTrustEmail      = 0xce53635b
	ckaTrustStepUp     = 0xce536360
	ckaCertSHA1        = 0xce5363b4
	ckaCertMD5         = 0xce5363b5
)

// Their values.
const (
	ckoCertificate      = 1
	ckoNSSTrust         = 0xce534353
	ckcX509             = 0
	cktTrustedDelegator = 0xce534352
	cktMustVerify       = 0xce534353
)

// nssColumns are the ranges of attributes that NSS may ask its table for.
var nssColumns = [][2]uint32{
	{0x0, 0x3}, {0x10, 0x12}, {0x80, 0x8b}, {0x90, 0x90}, {0x100, 0x10c}, {0x110, 0x111}, {0x120, 0x134},
	{0x160, 0x166}, {0x170, 0x170}, {0x180, 0x181}, {0x200, 0x202}, {0x210, 0x210}, {0x300, 0x302},
	{0x400, 0x406}, {0x480, 0x482}, {0x500, 0x503}, {0x40000211, 0x40000212}, {0x80000001, 0x80000001},
	{0xce534351, 0xce534374}, {0xce536351, 0xce536360}, {0xce5363b4, 0xce5363b5}, {0xd5a0db00, 0xd5a0db00},
}

type nssObject map[uint32][]byte

// NSSFiles returns a certificate database in which the PEM certificates of
// ca may issue server certificates, as after `certutil -A -t C,,`. Chromium on
// Linux takes extra roots from there and from no variable or system bundle.
func NSSFiles(ca []byte) (map[string][]byte, error) {
	var objects []nssObject
	for i, der := range certificates(ca) {
		pair, err := nssObjects(der, fmt.Sprint("outlatch ", i+1))
		if err != nil {
			return nil, fmt.Errorf("reading the gateway's CA: %w", err)
		}
		objects = append(objects, pair...)
	}
	certs, err1 := serializeNSS("nssPublic", objects)
	keys, err2 := serializeNSS("nssPrivate", nil)
	if err := errors.Join(err1, err2); err != nil {
		return nil, fmt.Errorf("making Chromium's certificate database: %w", err)
	}
	return map[string][]byte{"cert9.db": certs, "key4.db": keys}, nil
}

func nssObjects(der []byte, label string) ([]nssObject, error) {
	cert, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	serial, err := asn1.Marshal(cert.SerialNumber)
	if err != nil {
		return nil, err
	}
	number := func(n uint32) []byte { return binary.BigEndian.AppendUint32(nil, n) }
	// NSS ties trust to a certificate by these two digests.
	sha, md := sha1.Sum(der), md5.Sum(der)
	objects := []nssObject{{
		ckaClass: number(ckoCertificate), ckaCertificateType: number(ckcX509),
		ckaValue: der, ckaSubject: cert.RawSubject, ckaID: sha[:],
	}, {
		ckaClass: number(ckoNSSTrust), ckaCertSHA1: sha[:], ckaCertMD5: md[:],
		ckaTrustServerAuth: number(cktTrustedDelegator), ckaTrustClientAuth: number(cktMustVerify),
		ckaTrustCodeSign: number(cktMustVerify), ckaTrustEmail: number(cktMustVerify), ckaTrustStepUp: {0},
	}}
	for _, object := range objects {
		maps.Copy(object, nssObject{
			ckaToken: {1}, ckaPrivate: {0}, ckaModifiable: {1},
			ckaLabel: []byte(label), ckaIssuer: cert.RawIssuer, ckaSerialNumber: serial,
		})
	}
	return objects, nil
}

func serializeNSS(table string, objects []nssObject) (data []byte, err error) {
	ctx := context.Background()
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		return nil, err
	}
	defer db.Close()
	conn, err := db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()

	var schema strings.Builder
	for _, span := range nssColumns {
		for attribute := span[0]; attribute <= span[1]; attribute++ {
			fmt.Fprintf(&schema, ", a%x", attribute)
		}
	}
	if _, err := conn.ExecContext(ctx, "CREATE TABLE "+table+" (id PRIMARY KEY UNIQUE ON CONFLICT ABORT"+schema.String()+")"); err != nil {
		return nil, err
	}
	for i, object := range objects {
		columns, values := "id", []any{i + 1}
		for attribute, value := range object {
			columns, values = columns+fmt.Sprintf(", a%x", attribute), append(values, value)
		}
		insert := "INSERT INTO " + table + " (" + columns + ") VALUES (?" + strings.Repeat(", ?", len(object)) + ")"
		if _, err := conn.ExecContext(ctx, insert, values...); err != nil {
			return nil, err
		}
	}
	err = conn.Raw(func(driver any) (err error) {
		file, ok := driver.(interface{ Serialize() ([]byte, error) })
		if !ok {
			return errors.New("the SQLite driver cannot serialize")
		}
		data, err = file.Serialize()
		return err
	})
	return data, err
}
