# Programs from conda-forge live here, outside the checkout, so that clones share them.
export ONCEWARD_TOOLS ?= $(HOME)/.cache/onceward/tools

MODULES := $(patsubst %/go.mod,%,$(wildcard ./go.mod ./*/go.mod ./*/*/go.mod))
each_module = @set -e; for module in $(MODULES); do echo "== $$module: $(1)"; (cd $$module && $(1)); done

.PHONY: test tools lint vet race

test: tools lint vet race

tools:
	@scripts/install-tools.sh

lint: tools
	$(call each_module,$(ONCEWARD_TOOLS)/lint/bin/golangci-lint run ./...)

vet:
	$(call each_module,go vet ./...)

# The tools are installed by now, so a missing server is a failure and not a skip.
race: export ONCEWARD_REQUIRE_SERVERS = 1
race: tools
	$(call each_module,go test -race -count=1 -timeout 30m ./...)
