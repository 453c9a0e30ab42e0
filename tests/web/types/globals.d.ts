// The types that web/ names in JSDoc. What the API answers comes from its OpenAPI description.

type Paths = import("./openapi").paths

type Answers = {
	[Path in keyof Paths as Path extends `/api/v1/${infer Name}` ? Name : never]: Paths[Path] extends {
		get: {responses: {200: {content: {"application/json": infer Answer}}}}
	}
		? Answer
		: never
}

type View = import("../../../web/lib/view.js").View
