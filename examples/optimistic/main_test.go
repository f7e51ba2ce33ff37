package main

func Example() {
	main()
	// Output:
	// a withdrawal: applied; balance 70, version 2
	// the same, sent again: refused; balance 70, version 2
	// a rival's, on the old version: refused; balance 70, version 2
	// the rival's, after reading again: applied; balance 20, version 3
}
