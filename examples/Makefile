# Each target generates stubs from ../proto and builds its program. Go and TypeScript need buf.
.PHONY: go typescript java

go:
	cd go && buf generate ../../proto && go build -o bin/ ./...

typescript: typescript/node_modules
	cd typescript && buf generate ../../proto && npx tsc

java:
	cd java && mvn --quiet --batch-mode compile

typescript/node_modules: typescript/package.json
	cd typescript && npm install --no-package-lock --no-audit --no-fund
	touch $@
