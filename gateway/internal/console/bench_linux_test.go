package console_test

import (
	"fmt"
	"testing"
)

// scrollScript scrolls three rows a frame through the middle of the timeline,
// and returns the median time of drawing and laying out a frame.
const scrollScript = `(async () => {
	const list = document.querySelector('.scroller'), nextFrame = requestAnimationFrame, costs = [];
	window.requestAnimationFrame = (draw) => nextFrame(() => {
		const start = performance.now();
		draw();
		list.offsetHeight;
		costs.push(performance.now() - start);
	});
	list.scrollTop = list.scrollHeight / 2 - 8000;
	for (let i = 0; i < 200; i++) {
		list.scrollTop += 84;
		await new Promise(nextFrame);
	}
	window.requestAnimationFrame = nextFrame;
	return costs.sort((a, b) => a - b)[costs.length >> 1];
})()`

func BenchmarkScrolling(b *testing.B) {
	for _, records := range []int{1000, 100_000} {
		b.Run(fmt.Sprint(records), func(b *testing.B) {
			page := open(b, lookups(b, records).Info.Console)
			page.see(".legend", "allowed")
			for b.Loop() {
				b.ReportMetric(eval[float64](page, scrollScript), "ms/frame")
			}
		})
	}
}
