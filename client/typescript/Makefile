# `make` generates the stubs from ../../proto, compiles the package and packs it as toolkernel.tgz.
.PHONY: proto lint
.DELETE_ON_ERROR:

SOURCES := $(wildcard src/*.ts src/ai/*.ts health/* ../../proto/toolkernel/v1/*.proto)

toolkernel.tgz: node_modules $(SOURCES) buf.gen.yaml tsconfig.json README.md
	rm -rf dist
	npm pack --loglevel=warn
	mv toolkernel-*.tgz $@

proto: node_modules
	npm run --silent generate

# The build has already run a strict tsc.
lint: toolkernel.tgz
	npm run --silent lint

node_modules: package.json
	npm install --no-audit --no-fund --ignore-scripts --loglevel=error
	touch $@
