openapi: 3.0.3
info: { title: Shop, version: 2026-01-01 }
security: [{ key: [] }]
paths:
  /orders/{id}:
    parameters:
      - { name: id, in: path, schema: { type: string } }
      - $ref: "#/components/parameters/Page%20size"
    get:
      summary: Read an order.
      parameters:
        - { name: size, in: query, schema: { type: integer, maximum: 5 } }
        - { name: id, in: query, schema: { type: string } }
        - { name: X-Tags, in: header, schema: { type: array, items: { type: string } } }
        - { name: Host, in: header, schema: { type: string } }
        - { name: Authorization, in: header, schema: { type: string } }
        - { name: session, in: cookie, schema: { type: string } }
        - { name: extra, in: query, schema: { type: object } }
        - { name: where, in: query, content: { application/json: { schema: { type: object } } } }
      responses: { 200: { description: It. } }
    put:
      operationId: putOrder
      requestBody:
        required: true
        content:
          application/xml: { schema: { $ref: "#/components/schemas/Order" } }
          application/json: { schema: { $ref: "#/components/schemas/Order" } }
  /orders:
    post:
      operationId: addOrders
      requestBody:
        content:
          application/json: { schema: { type: array, items: { $ref: "#/components/schemas/Order" } } }
  /form:
    post:
      operationId: form
      requestBody:
        content:
          application/x-www-form-urlencoded:
            schema: { required: [token], properties: { token: { type: string }, tags: {}, meta: {}, raw: {} } }
            encoding: { meta: { style: deepObject, explode: true } }
  /upload:
    post:
      operationId: upload
      requestBody:
        content:
          multipart/form-data:
            schema: { properties: { file: { type: string, format: binary }, note: { type: string } } }
    put:
      operationId: uploadRaw
      requestBody: { content: { text/csv: {} } }
  /broken:
    get: { operationId: remote, parameters: [{ $ref: "http://127.0.0.1:1/other.yaml#/p" }] }
    put: { operationId: xml, requestBody: { content: { text/xml: { schema: { type: object } } } } }
    post:
      operationId: endless
      requestBody: { content: { application/json: { schema: { $ref: "#/components/schemas/Endless" } } } }
    patch: { operationId: malformed, parameters: [{ in: query }] }
    delete: { operationId: badPattern, parameters: [{ name: a, in: query, schema: { pattern: "(" } }] }
  "@elsewhere.invalid/":
    get: { operationId: otherHost }
components:
  securitySchemes:
    key: { type: apiKey, in: query, name: key }
  parameters:
    Page size: { name: size, in: query, required: true, schema: { type: string } }
  schemas:
    Identified:
      properties: { id: { type: integer, readOnly: true } }
    Order:
      allOf:
        - $ref: "#/components/schemas/Identified"
        - required: [id, note]
          properties:
            note: { type: string, nullable: true, default: 2026-01-01 }
            parts: { type: array, items: { $ref: "#/components/schemas/Order" } }
    Unused: { type: string }
    Endless: { anyOf: [{ $ref: "#/components/schemas/Endless" }] }
