package routers

import (
	"io"
	"net/http"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"
)

// Chi guards a route of a chi router, which takes the middleware as it is.
func Chi(guard func(http.Handler) http.Handler, pay func(order string) string) http.Handler {
	router := chi.NewRouter()
	// Compression goes outside, so that each retry gets the encoding that it asks for.
	router.Use(middleware.Compress(5))
	router.With(guard).Post("/orders/{id}/pay", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.WriteHeader(http.StatusCreated)
		_, _ = io.WriteString(w, pay(chi.URLParam(r, "id")))
	})
	return router
}
