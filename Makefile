PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
# Stubs work with any runtime that is as new as their generator, so this is the oldest one allowed.
GENERATOR := grpcio-tools==1.71.0
PROTOC := .tools/protoc/bin/python
AGENTS := .tools/agents-venv
PROTO_OUT ?= client
ON_BOTH_STORES := tests/contract tests/crash/test_recovery.py \
	tests/crash/test_every_commit.py tests/plans/test_plan_limits.py \
	tests/plans/test_runs.py tests/plans/test_masking.py \
	tests/isolation/test_memory.py tests/isolation/test_writes.py \
	tests/security/test_scoped.py tests/security/test_approvals.py tests/security/test_masking.py \
	tests/security/test_leaks.py \
	tests/compatibility/test_stores.py tests/operations/test_reconcile.py \
	tests/operations/test_resolve.py tests/operations/test_switches.py \
	tests/operations/test_restore.py tests/operations/test_retention.py \
	tests/operations/test_slow_policy.py tests/operations/test_search.py tests/unit/test_index.py \
	tests/operations/test_erasure.py tests/operations/test_lists.py tests/operations/test_webhooks.py \
	tests/console/test_pages.py tests/executors/test_results.py tests/unit/test_listing.py
# `make test` runs a sample of these tests' cases, and `make test-all` runs them whole.
SAMPLED := tests/crash/test_every_commit.py tests/plans/test_schedule.py tests/unit/test_decide.py \
	tests/plans/test_example.py::test_a_kill_at_each_position_of_the_ledger \
	tests/executors/test_command.py::test_many_commands_with_a_watch_open
RELEASED_PROTO := tests/compatibility/proto.binpb
# descriptor.proto, which our options import, changes from one release of buf to the next.
BREAKING := buf breaking --exclude-imports

export PATH := $(CURDIR)/.tools/conda/bin:$(PATH)
# Tests start hundreds of servers, and each would compile every module afresh.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo serve test test-docs test-all callers programs lint lint-agents lint-go lint-js proto python-stubs check-proto pin bench bench-console soak sim clean

install: $(INSTALLED) ## A development environment, which the other targets make when they need it

demo: $(INSTALLED) ## Start a server on the example tools and show what it does
	$(BIN)/python examples/demo.py

serve: $(INSTALLED) ## Serve the example tools on 127.0.0.1:50051 (gRPC) and 127.0.0.1:8080 (console, HTTP, MCP)
	$(BIN)/toolkernel serve --config examples/toolkernel.toml --http 127.0.0.1:8080

test: $(INSTALLED) ## The tests that need only Python
	$(BIN)/pytest -n 4 --dist worksteal --ignore tests/interop -m "not slow and not interop"

test-docs: $(INSTALLED) ## The code, configs and commands of the docs
	$(BIN)/pytest tests/interop/test_docs.py

test-all: test callers tests/interop/dist $(AGENTS)/.installed ## Every test; docs/development.md lists what they need
	EXHAUSTIVE=1 $(BIN)/pytest -n 4 --dist worksteal --timeout 600 $(SAMPLED)
	EXHAUSTIVE=1 $(BIN)/pytest -n 3 --dist worksteal -m "interop or slow" --ignore tests/interop/console
	$(BIN)/pytest -n 2 --dist loadgroup tests/interop/console
	EXHAUSTIVE=1 $(BIN)/pytest -n 3 --dist worksteal --postgres $(ON_BOTH_STORES)

callers: ## Build the TypeScript client, and the Go, TypeScript and Java examples
	$(MAKE) -C examples go typescript java

programs: ## Install the programs that test-all and check-proto run; needs micromamba
	micromamba create --quiet -y -p $(CURDIR)/.tools/conda -c conda-forge buf docker-compose grpcurl temporalio-cli
	@# MCP's conformance suite needs Node 22. It stays off PATH, so the other tests keep the machine's Node.
	micromamba create --quiet -y -p $(CURDIR)/.tools/node22 -c conda-forge nodejs=22

lint: $(INSTALLED) ## ruff, mypy and import-linter
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lint-agents: $(AGENTS)/.installed ## mypy on the adapters, against their frameworks
	$(AGENTS)/bin/mypy --cache-dir $(AGENTS)/mypy \
		$(addprefix client/toolkernel/,langgraph.py openai_agents.py pydantic_ai.py)

lint-go: ## gofmt and go vet
	$(MAKE) -C client/go lint

proto: python-stubs ## Generate the Python and Go stubs from proto/
	$(MAKE) -C client/go proto

python-stubs: $(PROTOC)
	$(PROTOC) -m grpc_tools.protoc -I proto --python_out=$(PROTO_OUT) --pyi_out=$(PROTO_OUT) \
		proto/toolkernel/v1/*.proto
	$(PROTOC) -m grpc_tools.protoc -I proto --grpc_python_out=$(PROTO_OUT) \
		$$(grep -l '^service ' proto/toolkernel/v1/*.proto)

check-proto: ## buf lint and breaking, and that the committed stubs match proto/
	buf lint
	$(BREAKING) --against $(RELEASED_PROTO)
	$(BREAKING) $(RELEASED_PROTO) --against . >/dev/null || (echo 'proto/ has grown: make pin'; false)
	buf format --diff --exit-code
	rm -rf .tools/stubs && mkdir -p .tools/stubs
	$(MAKE) --no-print-directory python-stubs PROTO_OUT=.tools/stubs
	diff -r -x __init__.py -x __pycache__ .tools/stubs/toolkernel/v1 client/toolkernel/v1
	$(MAKE) -C client/go check-proto

pin: $(INSTALLED) ## Make what has been added to the public surface permanent
	$(BREAKING) --against $(RELEASED_PROTO)
	buf build --exclude-source-info --output $(RELEASED_PROTO)
	$(BIN)/python -m tests.compatibility.surface
	$(BIN)/python -m tests.support.phase_diagram

bench: $(INSTALLED) ## Throughput and memory beside a bare gRPC echo
	$(BIN)/python -m benchmarks.run $(BENCH_ARGS)

bench-console: $(INSTALLED) ## The console's pages, on a thousand calls and on a million
	$(BIN)/python -m benchmarks.console $(BENCH_ARGS)

soak: $(INSTALLED) ## Load and faults on both stores, then a checker for each promise
	$(BIN)/python -m soak.run $(SOAK_ARGS)

sim: $(INSTALLED) ## 20,000 seeds of the simulation, on all cores
	$(BIN)/python -m tests.sim.seeds $(SIM_ARGS)

clean:
	rm -rf $(VENV) .tools dist

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("toolkernel needs Python 3.11 to 3.14; name one with: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

# The frameworks get the light client, as their users would. langchain-mcp-adapters is there to show
# that it installs beside it.
$(AGENTS)/.installed: client/pyproject.toml tests/interop/agents/constraints.txt
	$(PYTHON) -m venv $(AGENTS)
	$(AGENTS)/bin/pip install --quiet --constraint tests/interop/agents/constraints.txt \
		--editable "client[ag-ui,langgraph,openai-agents,pydantic-ai]" \
		langchain langchain-mcp-adapters langgraph-checkpoint-sqlite \
		mypy types-grpcio types-grpcio-health-checking types-grpcio-status types-protobuf
	touch $@

$(PROTOC):
	$(PYTHON) -m venv .tools/protoc
	$(PROTOC) -m pip install --quiet $(GENERATOR) || (rm -rf .tools/protoc; false)

tests/interop/dist: tests/interop/node_modules $(wildcard tests/interop/clients/*.ts proto/toolkernel/v1/*.proto)
	cd tests/interop && buf generate ../../proto && node_modules/.bin/tsc
	touch $@

lint-js: tests/interop/dist ## Biome and tsc, on all the TypeScript
	$(MAKE) -C client/typescript lint
	cd tests/interop && node_modules/.bin/biome ci --error-on-warnings
	tests/interop/node_modules/.bin/biome lint --error-on-warnings examples/typescript/caller.ts \
		server/toolkernel_server/transports/http/console/assets/*.js

tests/interop/node_modules: tests/interop/package.json
	cd tests/interop && npm install --no-package-lock --no-audit --no-fund --ignore-scripts
	touch $@
