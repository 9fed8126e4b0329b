BIN := .venv/bin
# Idle threads that spin would take the cores from the other test process.
PYTEST := OMP_WAIT_POLICY=PASSIVE OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

.PHONY: demo test test-quick lint benchmarks leaderboard constraints api-reference venv

demo: venv
	$(BIN)/evalharness run -m tfidf -m lsa -m minilm -t starter

test: venv
	$(PYTEST)

test-quick: venv
	$(PYTEST) -m "not slow and not real"

lint: venv
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks:
	@scripts/prepare_venv.sh benchmarks
	$(BIN)/python -m benchmarks

leaderboard: venv
	EVALHARNESS_DATA=../shared/hub/datasets EVALHARNESS_CACHE=results/leaderboard/cache \
		$(BIN)/evalharness run --config reports/leaderboard.yaml --out results/leaderboard
	$(BIN)/evalharness report results/leaderboard --update reports/leaderboard.md
	$(BIN)/evalharness report results/leaderboard --update README.md --overview
	$(BIN)/evalharness report results/leaderboard --out reports/leaderboard.svg

api-reference: venv
	$(BIN)/python scripts/write_api_reference.py

constraints: venv
	$(BIN)/uv pip compile --quiet --upgrade --all-extras --no-annotate --custom-compile-command "make constraints" \
		--python .venv --output-file constraints.txt pyproject.toml

venv:
	@scripts/prepare_venv.sh
