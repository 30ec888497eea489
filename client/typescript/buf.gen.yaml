version: v2
clean: true
inputs:
  - directory: ../../proto
  - directory: health
plugins:
  - local: protoc-gen-es
    out: src/gen
    opt: [target=ts, import_extension=js]
