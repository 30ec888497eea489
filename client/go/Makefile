# The stubs need buf. The tests need a server, so pytest runs them: see tests/interop/clients.
EXAMPLES := ../../examples/go
PROGRAMS := $(wildcard ../../tests/interop/clients/programs/*.go)

.PHONY: proto check-proto lint

proto: ## Generate v1/ from proto/
	rm -rf v1
	buf generate ../../proto

check-proto: ## Check that the committed stubs match proto/
	fresh=$$(mktemp -d) && trap 'rm -r $$fresh' EXIT && \
		buf generate ../../proto --output $$fresh && diff -r $$fresh/v1 v1

lint: ## gofmt and go vet, also on the examples and the tests' programs
	! gofmt -l . $(EXAMPLES) $(PROGRAMS) | grep .
	go mod tidy -diff
	go vet ./...
	for program in $(PROGRAMS); do go vet $$program || exit; done
	cd $(EXAMPLES) && go vet ./...
