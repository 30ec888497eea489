# Go and TypeScript use the clients in ../client. Java generates its stubs from ../proto.
.PHONY: go typescript java

go:
	cd go && go build -o bin/ ./...

typescript:
	$(MAKE) -C ../client/typescript
	@# npm would keep an older build of the tarball, because its version is the same.
	rm -rf typescript/node_modules/toolkernel typescript/node_modules/.package-lock.json
	cd typescript && npm install --no-package-lock --no-audit --no-fund --prefer-offline && npx tsc

java:
	cd java && mvn --quiet --batch-mode compile
