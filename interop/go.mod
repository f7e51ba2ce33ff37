module github.com/onceward/onceward/interop

go 1.26.0

require github.com/onceward/onceward v0.0.0

replace github.com/onceward/onceward => ../
