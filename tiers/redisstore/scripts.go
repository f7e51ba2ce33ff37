package redisstore

import (
	"crypto/sha1"
	_ "embed" // for the scripts
	"encoding/hex"
	"errors"
)

var (
	//go:embed lua/guard.lua
	guardSource string
	//go:embed lua/claim_set.lua
	claimSetSource string
	//go:embed lua/claim_msetex.lua
	claimMSetExSource string
	//go:embed lua/claim_packed.lua
	claimPackedSource string
	//go:embed lua/inspect.lua
	inspectSource string
	//go:embed lua/replace_marker.lua
	replaceMarkerSource string
	//go:embed lua/records.lua
	recordsSource string

	claimSetScript      = newScript(guardSource + claimSetSource)
	claimMSetExScript   = newScript(guardSource + claimMSetExSource)
	claimPackedScript   = newScript(guardSource + claimPackedSource)
	inspectScript       = newScript(inspectSource)
	replaceMarkerScript = newScript(replaceMarkerSource)
	recordsScript       = newScript(recordsSource)
)

var errBadReply = errors.New("redisstore: the server's reply has the wrong shape")

// script is Lua with the name that Redis caches it under.
type script struct{ source, sha string }

func newScript(source string) *script {
	sum := sha1.Sum([]byte(source))
	return &script{source: source, sha: hex.EncodeToString(sum[:])}
}

// call is one run of a script. Its first key decides which server runs it.
type call struct {
	script     *script
	keys, args []string
}
